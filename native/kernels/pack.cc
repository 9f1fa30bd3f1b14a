// Lays weights out in the panels that program.h describes. Each row of the call packs one matrix.
#include "native/kernels/arithmetic.h"

namespace ulna::ULNA_TIER {
namespace {

// Reads weights as the lanes of an arithmetic. Elements beyond `count` become zero.
template <class Arithmetic, class Stored>
struct Source {
  using Sum = typename Arithmetic::Sum;
  static constexpr int kDepth = Arithmetic::kDepth, kBits = 32 / kDepth;
  // A byte cannot hold a weight less its zero point, so unsigned weights are only moved to the signed range.
  static constexpr int kByteShift = kSame<Stored, uint8_t> ? 128 : 0;
  int32_t zero;

  // Neighbouring elements of one channel's run.
  ULNA_INLINE Sum along_run(const char* from, ptrdiff_t count) const {
    if constexpr (kDepth == 1) {
      const Floats weights = load_as<float, Stored>(from, count);
      return sizeof(Stored) == 1 ? weights - static_cast<float>(zero) : weights;
    } else if constexpr (kDepth == 4) {
      const Bytes weights = load_first<Bytes>(from, count);
      if constexpr (kByteShift == 0) return as<Sum>(weights);
      return as<Sum>(lane_numbers<Bytes>() < static_cast<uint8_t>(count) ? weights ^ 128 : Bytes{});
    } else {
      using Pairs = Vector<int16_t, 2 * kLanes>;
      const Pairs weights =
          __builtin_convertvector(load_first<Vector<Stored, 2 * kLanes>>(from, count * sizeof(Stored)), Pairs);
      return as<Sum>(lane_numbers<Pairs>() < static_cast<int16_t>(count) ? weights - static_cast<int16_t>(zero)
                                                                         : Pairs{});
    }
  }

  // One lane's elements, `stride` apart, for neighbouring channels.
  ULNA_INLINE Sum across_channels(const char* from, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t channels) const {
    if constexpr (kDepth == 1) {
      return along_run(from, channels);
    } else {
      Words lanes = {};
      for (int i = 0; i < kDepth && i < count; i++) {
        const Ints weights = load_as<int32_t, Stored>(from + i * stride, channels) - (kDepth == 4 ? kByteShift : zero);
        lanes |= (as<Words>(weights) & ((1u << kBits) - 1)) << i * kBits;
      }
      return as<Sum>(lanes);
    }
  }
};

template <class T>
Vector<T> per_channel(const Operand& operand, ptrdiff_t row, ptrdiff_t channel, ptrdiff_t count, T absent) {
  Vector<T> values = splat<Vector<T>>(absent);
  if (!operand.data) return values;
  with_type(operand.type, [&](auto tag) {
    const char* const from = operand.at(row, 0) + channel * operand.channel;
    values = load_as<T, typename decltype(tag)::Type>(from, operand.channel ? count : 1);
  });
  return operand.channel ? values : splat<Vector<T>>(values[0]);
}

// Sizes in a panel, for kLanes channels. A vector of halves is packed as two of these.
struct Format {
  ptrdiff_t header_bytes, row_bytes, tap_bytes;
  bool halves, matrices, nibbles;

  Format(const UlnaPack& p, int depth)
      : halves(p.arithmetic == ULNA_ARITHMETIC_HALF),
        matrices(p.arithmetic == ULNA_ARITHMETIC_MATRICES),
        nibbles(p.nibbles) {
    header_bytes = halves ? kVectorBytes / 2 : kVectorBytes;
    row_bytes = nibbles                                        ? kLanes * depth
                : p.arithmetic == ULNA_ARITHMETIC_HALF_WEIGHTS ? kVectorBytes / 2
                                                               : header_bytes;
    const ptrdiff_t rows_per_tap =
        pairs_rows() ? (p.run + 2 * depth - 1) / (2 * depth) * 2 : (p.run + depth - 1) / depth;
    tap_bytes = nibbles ? rows_per_tap / 2 * row_bytes + sizeof(Halves) : rows_per_tap * row_bytes;
  }

  bool pairs_rows() const { return matrices || nibbles; }
};

template <int kDepth, class Sum>
ULNA_INLINE auto low_bytes(Sum lanes) {
  using Row = Vector<uint8_t, kLanes * kDepth>;
  if constexpr (kDepth == 1) return __builtin_convertvector(__builtin_convertvector(lanes, Ints), Row);
  if constexpr (kDepth == 2) return __builtin_convertvector(as<Shorts>(lanes), Row);
  if constexpr (kDepth == 4) return as<Row>(lanes);
}

template <class V>
ULNA_INLINE void store_in(ptrdiff_t bytes, char* to, V lanes) {
#if ULNA_HAS_HALF_WEIGHTS || ULNA_HAS_HALF_ARITHMETIC
  if constexpr (kSame<V, Floats>) {
    if (bytes < kVectorBytes) return store(to, to_half(lanes));
  }
#endif
  static_cast<void>(bytes);
  store(to, lanes);
}

// Moves the start of offset sums into the term that follows scaling. What that loses in rounding goes back.
[[maybe_unused]] void offset(Words& start, Floats scales, Floats& shift) {
  using Doubles = Vector<double>;
  const auto widened = [](auto x) { return __builtin_convertvector(x, Doubles); };
  const Doubles exact = widened(shift) + (widened(as<Ints>(start)) - 0x1.8p23) * widened(scales);
  shift = __builtin_convertvector(exact, Floats);
  const Floats lost = __builtin_convertvector(exact - widened(shift), Floats) / max(splat<Floats>(0x1p-20f), scales);
  start = as<Words>(clamp(lost, splat<Floats>(-0x1p19f), splat<Floats>(0x1p19f)) + 0x1.8p23f);
}

// Packs `channels` channels into one vector's place in a panel that is `width` vectors wide.
template <class Arithmetic, class Stored>
void pack_vector(const Call& call, const Format format, ptrdiff_t row, ptrdiff_t channel, ptrdiff_t channels,
                 char* panel, ptrdiff_t width, ptrdiff_t place) {
  using Sum = typename Arithmetic::Sum;
  constexpr int kDepth = Arithmetic::kDepth;
  const UlnaPack p = call.as<UlnaPack>();
  const Operand weights = call.operands[1];
  const Source<Arithmetic, Stored> source = {static_cast<int32_t>(p.weight_zero)};
  Floats scales = per_channel<float>(call.operands[3], row, channel, channels, 1) * float_of(p.multiplier);
  const Floats factor = p.prescaled ? scales : splat<Floats>(1);
  const ptrdiff_t row_stride = width * format.row_bytes;
  char* to = panel + width * ULNA_PANEL_HEADER_ROWS * format.header_bytes + place * format.row_bytes;
  constexpr bool kMayPair = kSame<Stored, int8_t> || kDepth == 4;
  Sum total = {}, held = {};
  Floats scaled_total = {};
  bool holds = false;
  const auto put = [&](auto lanes) ULNA_LAMBDA { store_in(format.row_bytes, to, lanes), to += row_stride; };
  const auto emit = [&](Sum lanes) ULNA_LAMBDA {
    if constexpr (kDepth == 1) lanes *= factor;
    if constexpr (kDepth == 4) lanes = as<Sum>(in_dot_order(as<Words>(lanes)));
    if constexpr (kDepth > 1)
      total = Arithmetic::accumulate(total, splat<Sum>(kDepth == 4 ? 0x01010101 : 0x10001), lanes);
    if (!kMayPair || !format.pairs_rows()) return put(lanes);
    if ((holds = !holds)) return void(held = lanes);
    if (kVectorBytes == 16 && kDepth == 4 && format.matrices) {
      // A channel's eight bytes lie together: the first two channels' in one row, and the last two's in the next.
      const Sum first = held;
      held = zip<0>(first, lanes, Count<kLanes>{}), lanes = zip<1>(first, lanes, Count<kLanes>{});
    }
    if (format.nibbles) return put((low_bytes<kDepth>(held) & 15) | low_bytes<kDepth>(lanes) << 4);
    put(held), put(lanes);
  };
  for (ptrdiff_t tap = 0; tap < p.taps; tap++) {
    const char* const from = weights.at(row, 0) + channel * weights.channel + tap * p.tap_stride;
    if (weights.channel == sizeof(Stored)) {
      for (ptrdiff_t k = 0; k < p.run; k += kDepth) {
        emit(source.across_channels(from + k * p.element_stride, p.element_stride, p.run - k, channels));
      }
    } else {
      in_vectors<kLanes * kDepth>(p.run, [&](ptrdiff_t k, ptrdiff_t count) ULNA_LAMBDA {
        Sum square[kLanes];
        unroll<kLanes>([&](auto i) ULNA_LAMBDA {
          square[i] =
              source.along_run(from + min<ptrdiff_t>(i, channels - 1) * weights.channel + k * sizeof(Stored), count);
        });
        transpose(square);
        unroll<kLanes>([&](auto i) ULNA_LAMBDA {
          if (i * kDepth < count) emit(square[i]);
        });
      });
    }
    if (holds) emit(Sum{});
    if (kMayPair && format.nibbles) {
      const Operand& given = call.operands[5];
      const Halves ones = splat<Halves>(0x3c00);
      Halves tap_scales = ones;
      for (ptrdiff_t i = 0; given.data && i < channels; i++) {
        tap_scales[i] = load<uint16_t>(given.at(row, 0) + (channel + i) * given.channel + tap * sizeof(Half));
      }
      // The only tap's scales join the panel's, so that a kernel may pass over them.
      if (p.taps == 1) scales *= from_half(tap_scales), tap_scales = ones;
      store(to + place * (sizeof(Halves) - format.row_bytes), tap_scales), to += width * sizeof(Halves);
      scaled_total += to_floats(total) * from_half(tap_scales), total = Sum{};
    }
  }

  const auto set = [&](UlnaPanelRow header, auto lanes) {
    store_in(format.header_bytes, panel + (header * width + place) * format.header_bytes, lanes);
  };
  Floats extra = per_channel<float>(call.operands[4], row, channel, channels, 0);
  if constexpr (kDepth == 1) {
    set(ULNA_PANEL_START, per_channel<float>(call.operands[2], row, channel, channels, 0) * factor);
  } else {
    const uint32_t zero_left = kDepth == 4 ? source.zero - source.kByteShift : 0;
    const Words sum = as<Words>(total) - zero_left * static_cast<uint32_t>(p.taps * p.run);
    const Words bias = as<Words>(per_channel<int32_t>(call.operands[2], row, channel, channels, 0));
    Words start = bias - sum * static_cast<uint32_t>(p.input_zero);
    if (p.offset_sums) offset(start, scales, extra);
    set(ULNA_PANEL_START, start);
    set(ULNA_PANEL_SUM, format.nibbles ? scaled_total * float{kNibbleFactor} : to_floats(as<Ints>(sum)));
  }
  set(ULNA_PANEL_SCALE, p.prescaled ? splat<Floats>(1) : format.nibbles ? scales / float{kNibbleFactor} : scales);
  set(ULNA_PANEL_EXTRA, extra);
}

template <class Arithmetic, class Stored>
void pack_panels(const Call& call) {
  const UlnaPack& p = call.as<UlnaPack>();
  const Format format(p, Arithmetic::kDepth);
  const ptrdiff_t vector_bytes = ULNA_PANEL_HEADER_ROWS * format.header_bytes + p.taps * format.tap_bytes;
  const ptrdiff_t parts = format.halves ? 2 : 1, panel_vectors = p.panel_vectors * parts;
  const ptrdiff_t vectors = (call.channels + parts * kLanes - 1) / (parts * kLanes) * parts;
  for (ptrdiff_t row = 0; row < call.rows; row++) {
    for (ptrdiff_t v = 0; v < vectors; v++) {
      // A vector's second half may lie beyond the channels. It repeats the last.
      const ptrdiff_t place = v % panel_vectors, first = v - place, channel = min(v * kLanes, call.channels - 1);
      pack_vector<Arithmetic, Stored>(call, format, row, channel, min<ptrdiff_t>(kLanes, call.channels - channel),
                                      call.operands[0].at(row, 0) + first * vector_bytes,
                                      min(panel_vectors, vectors - first), place);
    }
  }
}

}  // namespace

UlnaStatus pack(const Call& call) {
  // The narrower formats are made from the lanes of the plain ones.
  int64_t plain = call.as<UlnaPack>().arithmetic;
  if (plain == ULNA_ARITHMETIC_MATRICES) plain = ULNA_ARITHMETIC_BYTES;
  if (plain == ULNA_ARITHMETIC_HALF || plain == ULNA_ARITHMETIC_HALF_WEIGHTS) plain = ULNA_ARITHMETIC_FLOAT;
  with_arithmetic(plain, [&](auto arithmetic) {
    with_type(call.operands[1].type, [&](auto stored) {
      using Arithmetic = typename decltype(arithmetic)::Type;
      using Stored = typename decltype(stored)::Type;
      constexpr bool kFloating = kSame<Stored, float> || kSame<Stored, Half>;
      constexpr int kDepth = Arithmetic::kDepth;
      if constexpr (kDepth > 1 ? sizeof(Stored) == 1 || (kSame<Stored, int16_t> && kDepth == 2)
                               : kSame<Arithmetic, FloatArithmetic<float>> && (sizeof(Stored) == 1 || kFloating)) {
        pack_panels<Arithmetic, Stored>(call);
      }
    });
  });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
