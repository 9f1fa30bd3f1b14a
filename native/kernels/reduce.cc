// Reductions: over a window of pixels, and over channels.
#include "native/isa/math.h"
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {
namespace {

[[maybe_unused]] constexpr int16_t widened(int8_t x) { return x; }
[[maybe_unused]] constexpr uint16_t widened(uint8_t x) { return x; }

struct Taps {
  int64_t first, count;
};

ULNA_INLINE Taps taps_inside(const UlnaPoolAxis& axis, int64_t taps, int64_t pixel) {
  const int64_t start = pixel * axis.step - axis.margin, first = max<int64_t>(0, -start);
  return {first, max<int64_t>(0, min(taps, axis.size - start) - first)};
}

// How elements of one type are read and combined. Bytes are summed as int32, and compared as they are.
template <class Stored, class Result, auto kCombine>
struct Reduction {
  static constexpr int kWidth = kVectorBytes / sizeof(Result);
  static constexpr bool kSums = kSame<const decltype(kCombine), decltype(kAdd)>;
  using V = Vector<Result, kWidth>;

  static ULNA_INLINE V read(const char* from, ptrdiff_t count) {
    if constexpr (kSame<Stored, Half>) {
      return load_as<float, Half>(from, count);
    } else {
      return __builtin_convertvector(load_first<Vector<Stored, kWidth>>(from, count * sizeof(Stored)), V);
    }
  }

  // Vectors of channels from `first` on. The last steps back to be whole, unless it is the only one.
  template <int kVectors, bool kWhole = true>
  static ULNA_INLINE void pool_vectors(const Call& call, const UlnaPool& p, ptrdiff_t y, Result neutral,
                                       ptrdiff_t first) {
    const Operand output = call.operands[0], input = call.operands[1];
    const ptrdiff_t count = kWhole ? kWidth : call.channels;
    const ptrdiff_t last = kWhole ? min<ptrdiff_t>((kVectors - 1) * kWidth, call.channels - kWidth - first) : 0;
    const auto channel = [&](int v) ULNA_LAMBDA { return first + (v + 1 < kVectors ? v * kWidth : last); };
    const Taps down = taps_inside(p.down, p.taps.height, call.first_row + y);
    [[maybe_unused]] int64_t shared_among = 0;
    [[maybe_unused]] float share = 0;
    for (ptrdiff_t x = 0, columns = call.columns; x < columns; x++) {
      const Taps across = taps_inside(p.across, p.taps.width, x);
      const char* const from = input.at(y, x) + down.first * p.taps.row_stride + across.first * p.taps.column_stride;
      V totals[kVectors];
      unroll<kVectors>([&](auto v) ULNA_LAMBDA { totals[v] = splat<V>(neutral); });
      each_tap({down.count, across.count, p.taps.row_stride, p.taps.column_stride}, [&](ptrdiff_t tap) ULNA_LAMBDA {
        unroll<kVectors>([&](auto v) ULNA_LAMBDA {
          totals[v] = kCombine(totals[v], read(from + tap + channel(v) * sizeof(Stored), count));
        });
      });
      if constexpr (kSame<Result, float> && kSums) {
        if (p.mean) {
          if (across.count != shared_among) [[unlikely]] {
            shared_among = across.count, share = 1 / static_cast<float>(down.count * across.count);
          }
          unroll<kVectors>([&](auto v) ULNA_LAMBDA { totals[v] *= share; });
        }
      }
      unroll<kVectors>([&](auto v) ULNA_LAMBDA {
        store_first(output.at(y, x) + channel(v) * sizeof(Result), totals[v], count * sizeof(Result));
      });
    }
  }

  static void over_taps(const Call& call, Result neutral) {
    const UlnaPool p = call.as<UlnaPool>();
    for (ptrdiff_t y = 0; y < call.rows; y++) {
      if (call.channels < kWidth) {
        pool_vectors<1, false>(call, p, y, neutral, 0);
        continue;
      }
      for (ptrdiff_t c = 0, left; (left = call.channels - c) > 0;) {
        const auto take = [&](auto vectors)
                              ULNA_LAMBDA { pool_vectors<vectors>(call, p, y, neutral, c), c += vectors * kWidth; };
        left > 3 * kWidth ? take(Index<4>{}) : left > kWidth ? take(Index<2>{}) : take(Index<1>{});
      }
    }
  }

  // The four bytes of each lane, added up.
  static ULNA_INLINE Ints sums_of_four(const char* from) {
    using Pairs = Vector<decltype(widened(Stored{})), kVectorBytes / 2>;
    const Pairs both = load<Pairs>(from);
    const Ints pairs = as<Ints>((as<Pairs>(as<Vector<uint16_t, kVectorBytes / 2>>(both) << 8) >> 8) + (both >> 8));
    return (as<Ints>(as<Words>(pairs) << 16) >> 16) + (pairs >> 16);
  }

  static ULNA_INLINE Result of_row(const char* from, ptrdiff_t length, Result neutral) {
    const V nothing = splat<V>(neutral);
    V totals[4] = {nothing, nothing, nothing, nothing};
    ptrdiff_t done = 0;
    for (; done + 4 * kWidth <= length; done += 4 * kWidth) {
      if constexpr (sizeof(Stored) == 1 && kSums) {
        totals[0] += sums_of_four(from + done);
        continue;
      }
      unroll<4>([&](auto v) ULNA_LAMBDA {
        totals[v] = kCombine(totals[v], read(from + (done + v * kWidth) * sizeof(Stored), kWidth));
      });
    }
    V total = kCombine(kCombine(totals[0], totals[1]), kCombine(totals[2], totals[3]));
    in_vectors<kWidth>(length - done, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const V values = read(from + (done + c) * sizeof(Stored), count);
      total = kCombine(total, lane_numbers<V>() < static_cast<Result>(count) ? values : nothing);
    });
    return fold(total, kCombine);
  }

  static void over_channels(const Call& call, Result neutral) {
    const Operand output = call.operands[0], input = call.operands[1];
    const ptrdiff_t channels = call.channels;
    each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x)
                         ULNA_LAMBDA { store(output.at(y, x), of_row(input.at(y, x), channels, neutral)); });
  }
};

template <class T>
constexpr T largest() {
  if constexpr (kSame<T, float>) {
    return kInfinity;
  } else {
    return static_cast<T>(kSame<T, uint8_t> ? 255 : ~uint64_t{0} >> (65 - 8 * sizeof(T)));
  }
}

// Calls body(Reduction, its neutral element).
template <class Body>
UlnaStatus with_reduction(UlnaType type, int64_t reduction, Body&& body) {
  UlnaStatus status = ULNA_BAD_PROGRAM;
  const auto when = [&](UlnaReduction wanted, auto how, auto neutral) {
    if (reduction == wanted) body(how, neutral), status = ULNA_OK;
  };
  with_type(type, [&]<class T>(Tag<T>) {
    if constexpr (kSame<T, Half>) {
#if ULNA_HAS_HALF_ARITHMETIC
      when(ULNA_REDUCE_SUM, Reduction<Half, float, kAdd>{}, 0.0f);
      when(ULNA_REDUCE_PRODUCT, Reduction<Half, float, kMultiply>{}, 1.0f);
      when(ULNA_REDUCE_MIN, Reduction<_Float16, _Float16, kMin>{}, static_cast<_Float16>(kInfinity));
      when(ULNA_REDUCE_MAX, Reduction<_Float16, _Float16, kMax>{}, static_cast<_Float16>(-kInfinity));
#endif
    } else {
      using Total = decltype(T{} + T{});
      when(ULNA_REDUCE_SUM, Reduction<T, Total, kAdd>{}, Total{0});
      // Quantized factors are multiplied as floats.
      if constexpr (sizeof(T) >= 4) when(ULNA_REDUCE_PRODUCT, Reduction<T, T, kMultiply>{}, T{1});
      when(ULNA_REDUCE_MIN, Reduction<T, T, kMin>{}, largest<T>());
      when(ULNA_REDUCE_MAX, Reduction<T, T, kMax>{}, static_cast<T>(kSame<T, uint8_t> ? 0 : -largest<T>() - 1));
    }
  });
  return status;
}

}  // namespace

UlnaStatus pool(const Call& call) {
  return with_reduction(call.operands[1].type, call.as<UlnaPool>().reduction,
                        [&](auto reduction, auto neutral) { reduction.over_taps(call, neutral); });
}

UlnaStatus reduce(const Call& call) {
  return with_reduction(call.operands[1].type, call.as<UlnaReduce>().reduction,
                        [&](auto reduction, auto neutral) { reduction.over_channels(call, neutral); });
}

}  // namespace ulna::ULNA_TIER
