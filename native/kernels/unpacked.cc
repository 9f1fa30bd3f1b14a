// A product that reads its weights where they lie. It saves their packed copy, and pays by summing across lanes.
#include "native/kernels/finish.h"

namespace ulna::ULNA_TIER {
namespace {

enum { kOutput, kInput, kWeights, kStart };
constexpr int kMoving[] = {kOutput, kInput, kStart};

// Pixels along a line.
template <int kHeight>
struct Pixels {
  char* first[kStart + 1];
  ptrdiff_t strides[kStart + 1];

  ULNA_INLINE char* at(int operand, int m) const { return first[operand] + m * strides[operand]; }
};

// Calls body(pixels) with kHeight of them, or with one.
template <int kHeight, class Body>
ULNA_INLINE void in_tiles(const Call& call, Body&& body) {
  bool one_line = true;
  for (const int i : kMoving) {
    one_line &= !call.operands[i].data || call.operands[i].row == call.operands[i].column * call.columns;
  }
  const bool by_rows = call.columns == 1;
  const ptrdiff_t lines = one_line || by_rows ? 1 : call.rows, length = call.rows * call.columns / lines;
  for (ptrdiff_t y = 0; y < lines; y++) {
    Pixels<kHeight> pixels;
    for (const int i : kMoving) {
      const Operand& operand = call.operands[i];
      pixels.first[i] = operand.data ? operand.at(y, 0) : nullptr;
      pixels.strides[i] = !operand.data ? 0 : by_rows ? operand.row : operand.column;
    }
    const auto advance = [&](int count) ULNA_LAMBDA {
      for (const int i : kMoving) pixels.first[i] += count * pixels.strides[i];
    };
    ptrdiff_t left = length;
    for (; left >= kHeight; left -= kHeight, advance(kHeight)) body(pixels);
    for (; left; left--, advance(1)) body(as<Pixels<1>>(pixels));
  }
}

// The sums of a vector of inputs times as many weights, in whatever lanes.
template <class In, class Weight>
struct Dot {
  using Input = In;
  static constexpr int kElements = kVectorBytes / sizeof(Input), kWeightBytes = sizeof(Weight);
  using Elements = Vector<Input, kElements>;
  static constexpr bool kIsReal = kSame<Input, float> || sizeof(Weight) > 1;

  static ULNA_INLINE Elements weights(const char* from, ptrdiff_t count) {
    if constexpr (kSame<Input, float>) return load_as<float, Weight>(from, count);
    return __builtin_convertvector(load_first<Vector<Weight, kElements>>(from, count * sizeof(Weight)), Elements);
  }

  static ULNA_INLINE auto accumulate(auto sum, Elements inputs, Elements weights) {
    if constexpr (kIsReal) {
      return multiply_add(inputs, weights, sum);
    } else if constexpr (sizeof(Input) == 2) {
      return as<Words>(dot_pairs(as<Ints>(sum), as<Ints>(inputs), as<Ints>(weights)));
    } else {
      return as<Words>(dot(as<Ints>(sum), as<Ints>(inputs), as<Ints>(weights)));
    }
  }

  // What is summed across lanes. For 16-bit inputs that could overflow an integer.
  static ULNA_INLINE auto widened(auto sum) {
    if constexpr (kIsReal || sizeof(Input) == 1) {
      return sum;
    } else {
      return to_floats(as<Ints>(sum));
    }
  }

  static ULNA_INLINE auto zero() {
    if constexpr (kIsReal) {
      return Elements{};
    } else {
      return Words{};
    }
  }
};

template <class V, int... I>
ULNA_INLINE auto add_neighbours(V a, V b, Sequence<I...>) {
  return __builtin_shufflevector(a, b, (2 * I)...) + __builtin_shufflevector(a, b, (2 * I + 1)...);
}

// Joins kCount vectors from kFirst on into one, in which each has an equal run of lanes with the same sum.
template <int kFirst, int kCount, class VectorAt>
ULNA_INLINE auto joined(VectorAt&& vector) {
  if constexpr (kCount == 1) {
    return vector(Index<kFirst>{});
  } else {
    const auto a = joined<kFirst, kCount / 2>(vector), b = joined<kFirst + kCount / 2, kCount / 2>(vector);
    return add_neighbours(a, b, Count<kChannelsOf<decltype(a)>>{});
  }
}

// Sums such runs, until kCount lanes are left.
template <int kCount, class V>
ULNA_INLINE auto narrowed(V x) {
  if constexpr (kChannelsOf<V> == kCount) {
    return x;
  } else {
    return narrowed<kCount>(add_neighbours(x, x, Count<kChannelsOf<V> / 2>{}));
  }
}

// With more rows at a time, the processor would not see that the weights are read in order.
constexpr int kWidth = 4;

// Some pixels times `count` channels, of at most kWidth.
template <class Dot, int kHeight>
ULNA_INLINE void tile(const Pixels<kHeight>& pixels, const Operand& weights, ptrdiff_t run, ptrdiff_t channel,
                      ptrdiff_t count) {
  using Elements = Dot::Elements;
  using Input = Dot::Input;
  constexpr ptrdiff_t kElements = Dot::kElements;
  const char* rows[kWidth] = {weights.data + channel * weights.channel};
  unroll<kWidth, 1>([&](auto c) ULNA_LAMBDA { rows[c] = rows[c - 1] + (c < count ? weights.channel : 0); });
  decltype(Dot::zero()) sums[kHeight][kWidth] = {};
  const auto take = [&](ptrdiff_t k, ptrdiff_t elements, auto&& kept) ULNA_LAMBDA {
    Elements values[kHeight];
    unroll<kHeight>([&](auto m) ULNA_LAMBDA {
      values[m] = kept(load_first<Elements>(pixels.at(kInput, m) + k * sizeof(Input), elements * sizeof(Input)));
    });
    unroll<kWidth>([&](auto c) ULNA_LAMBDA {
      Elements own = Dot::weights(rows[c] + k * Dot::kWeightBytes, elements);
      // Zero times an infinite weight would not be zero.
      if constexpr (Dot::kWeightBytes > 1) own = kept(own);
      unroll<kHeight>([&](auto m) ULNA_LAMBDA { sums[m][c] = Dot::accumulate(sums[m][c], values[m], own); });
    });
  };
  const auto whole = [](Elements x) ULNA_LAMBDA { return x; };
  ptrdiff_t k = 0;
  for (; k + kElements <= run; k += kElements) take(k, kElements, whole);
  if (k < run && ULNA_HAS_MASKS) take(k, run - k, whole);
  if (k < run && !ULNA_HAS_MASKS) {
    // There is at least one vector. The last steps back to be whole, and leaves out what it repeats.
    const auto is_new = lane_numbers<Bytes>() >= static_cast<uint8_t>((k + kElements - run) * sizeof(Input));
    take(run - kElements, kElements, [&](Elements x) ULNA_LAMBDA { return as<Elements>(as<Bytes>(x) & is_new); });
  }

  using Total = decltype(Dot::widened(Dot::zero()));
  constexpr int kTogether = min(kHeight, kChannelsOf<Total> / kWidth), kBytes = sizeof(Total{}[0]);
  const ptrdiff_t skip = channel * kBytes, size = count * kBytes;
  unroll<kHeight / kTogether>([&](auto group) ULNA_LAMBDA {
    const auto totals = narrowed<kTogether * kWidth>(joined<group * kTogether * kWidth, kTogether * kWidth>(
        [&](auto i) ULNA_LAMBDA { return Dot::widened(sums[i / kWidth][i % kWidth]); }));
    unroll<kTogether>([&](auto part) ULNA_LAMBDA {
      constexpr int kPixel = group * kTogether + part;
      auto own = slice<part * kWidth, kWidth>(totals);
      if (pixels.first[kStart]) own += load_first<decltype(own)>(pixels.at(kStart, kPixel) + skip, size);
      if constexpr (kSame<Total, Words>) {
        const auto reals = __builtin_convertvector(as<Vector<int32_t, kWidth>>(own), Vector<float, kWidth>);
        store_first(pixels.at(kOutput, kPixel) + skip, reals, size);
      } else {
        store_first(pixels.at(kOutput, kPixel) + skip, own, size);
      }
    });
  });
}

// A channel's weights are neighbours.
template <class Dot>
__attribute__((noinline)) void along_runs(const Call& call, ptrdiff_t run) {
  constexpr int kTall = kVectorBytes == 64 || ULNA_MULTIPLIES_BY_LANE ? 4 : 2;
  const Operand weights = call.operands[kWeights];
  // All pixels go through a few channels, whose weights stay in the cache.
  const ptrdiff_t end = call.first_channel + call.channels, together = call.rows * call.columns > 1 ? 32 : end;
  for (ptrdiff_t first = call.first_channel; first < end; first += together) {
    in_tiles<kTall>(call, [&]<int kHeight>(const Pixels<kHeight>& pixels) ULNA_LAMBDA {
      in_vectors<kWidth>(min(together, end - first), [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
        tile<Dot>(pixels, weights, run, first + c, count);
      });
    });
  }
}

// An element's weights are neighbours. A few elements go through all channels, so that memory is read in order.
__attribute__((noinline)) void across_channels(const Call& call, ptrdiff_t run, ptrdiff_t stride) {
  constexpr ptrdiff_t kElementsTogether = 32;
  const char* const weights = call.operands[kWeights].data;
  for (ptrdiff_t first = 0; first < run; first += kElementsTogether) {
    const ptrdiff_t end = min(run, first + kElementsTogether);
    const auto take = [&](auto width, ptrdiff_t channel, ptrdiff_t count) ULNA_LAMBDA {
      constexpr int kVectors = width;
      const auto read = [&](const char* from, int v)
                            ULNA_LAMBDA { return load_as<float, float>(from + 4 * (channel + v * kLanes), count); };
      in_tiles<kLanes == 8 ? 2 : 4>(call, [&]<int kHeight>(const Pixels<kHeight>& pixels) ULNA_LAMBDA {
        Floats sums[kHeight][kVectors];
        const int start = first ? kOutput : kStart;
        over_tile<kHeight, kVectors>([&](auto m, auto v) ULNA_LAMBDA {
          sums[m][v] = pixels.first[start] ? read(pixels.at(start, m), v) : Floats{};
        });
        for (ptrdiff_t k = first; k < end; k++) {
          Floats row[kVectors];
          unroll<kVectors>([&](auto v) ULNA_LAMBDA { row[v] = read(weights + k * stride, v); });
          over_tile<kHeight, kVectors>([&](auto m, auto v) ULNA_LAMBDA {
            sums[m][v] = multiply_add(splat<Floats>(load<float>(pixels.at(kInput, m) + 4 * k)), row[v], sums[m][v]);
          });
        }
        over_tile<kHeight, kVectors>([&](auto m, auto v) ULNA_LAMBDA {
          store_first(pixels.at(kOutput, m) + 4 * (channel + v * kLanes), sums[m][v], 4 * count);
        });
      });
    };
    ptrdiff_t channel = call.first_channel;
    const ptrdiff_t last = channel + call.channels;
    for (; channel + 4 * kLanes <= last; channel += 4 * kLanes) take(Index<4>{}, channel, kLanes);
    for (; channel < last; channel += kLanes) take(Index<1>{}, channel, min<ptrdiff_t>(kLanes, last - channel));
  }
}

}  // namespace

UlnaStatus multiply_unpacked(const Call& call) {
  const UlnaUnpacked& p = call.as<UlnaUnpacked>();
  const UlnaType input = call.operands[kInput].type, weights = call.operands[kWeights].type;
  if (p.element_stride != kTypeBytes[weights]) return across_channels(call, p.run, p.element_stride), ULNA_OK;
  if (weights == ULNA_TYPE_FLOAT32) along_runs<Dot<float, float>>(call, p.run);
  if (weights == ULNA_TYPE_INT8 && input == ULNA_TYPE_FLOAT32) along_runs<Dot<float, int8_t>>(call, p.run);
  if (input == ULNA_TYPE_INT16) along_runs<Dot<int16_t, int8_t>>(call, p.run);
#if ULNA_DOT_DEPTH == 4
  if (kTypeBytes[input] == 1) along_runs<Dot<DotByte, int8_t>>(call, p.run);
#endif
#if ULNA_HAS_HALF_ARITHMETIC
  if (input == ULNA_TYPE_FLOAT16) along_runs<Dot<_Float16, _Float16>>(call, p.run);
#endif
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
