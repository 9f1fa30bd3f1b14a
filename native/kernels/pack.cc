// Lays weights out in the panels that program.h describes. Each row of the call packs one matrix.
#include "native/kernels/accumulate.h"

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

// Packs `channels` channels into one vector's place in a panel that is `width` vectors wide.
template <class Arithmetic, class Stored>
void pack_vector(const Call& call, ptrdiff_t row, ptrdiff_t channel, ptrdiff_t channels, char* panel, ptrdiff_t width,
                 ptrdiff_t place) {
  using Sum = typename Arithmetic::Sum;
  constexpr int kDepth = Arithmetic::kDepth;
  const UlnaPack p = call.as<UlnaPack>();
  const Operand weights = call.operands[1];
  const Source<Arithmetic, Stored> source = {static_cast<int32_t>(p.weight_zero)};
  char* to = panel + width * ULNA_PANEL_HEADER_ROWS * kVectorBytes + place * Arithmetic::kWeightBytes;
  Sum total = {};
  const auto emit = [&](Sum lanes) ULNA_LAMBDA {
    if constexpr (kDepth > 1)
      total = Arithmetic::accumulate(total, splat<Sum>(kDepth == 4 ? 0x01010101 : 0x10001), lanes);
    if constexpr (Arithmetic::kWeightBytes == kVectorBytes) store(to, lanes);
#if ULNA_HAS_HALF
    if constexpr (Arithmetic::kWeightBytes != kVectorBytes) store(to, to_half(lanes));
#endif
    to += width * Arithmetic::kWeightBytes;
  };
  for (ptrdiff_t tap = 0; tap < p.taps; tap++) {
    const char* const from = weights.at(row, 0) + channel * weights.channel + tap * p.tap_stride;
    if (weights.channel == sizeof(Stored)) {
      for (ptrdiff_t k = 0; k < p.run; k += kDepth) {
        emit(source.across_channels(from + k * p.element_stride, p.element_stride, p.run - k, channels));
      }
      continue;
    }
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

  const auto set = [&](UlnaPanelRow header, auto lanes) {
    store(panel + (header * width + place) * kVectorBytes, lanes);
  };
  if constexpr (kDepth == 1) {
    set(ULNA_PANEL_START, per_channel<float>(call.operands[2], row, channel, channels, 0));
  } else {
    const uint32_t zero_left = kDepth == 4 ? source.zero - source.kByteShift : 0;
    const Words sum = as<Words>(total) - zero_left * static_cast<uint32_t>(p.taps * p.run);
    const Words bias = as<Words>(per_channel<int32_t>(call.operands[2], row, channel, channels, 0));
    set(ULNA_PANEL_START, bias - sum * static_cast<uint32_t>(p.input_zero));
    set(ULNA_PANEL_SUM, sum);
  }
  set(ULNA_PANEL_SCALE, per_channel<float>(call.operands[3], row, channel, channels, 1) * float_of(p.multiplier));
  set(ULNA_PANEL_EXTRA, per_channel<float>(call.operands[4], row, channel, channels, 0));
}

template <class Arithmetic, class Stored>
void pack_panels(const Call& call) {
  const UlnaPack& p = call.as<UlnaPack>();
  const ptrdiff_t lanes_per_run = (p.run + Arithmetic::kDepth - 1) / Arithmetic::kDepth;
  const ptrdiff_t vector_bytes = packed_bytes_per_vector<Arithmetic>(p.taps * lanes_per_run);
  const ptrdiff_t vectors = (call.channels + kLanes - 1) / kLanes;
  for (ptrdiff_t row = 0; row < call.rows; row++) {
    for (ptrdiff_t v = 0; v < vectors; v++) {
      const ptrdiff_t place = v % p.panel_vectors, first = v - place;
      pack_vector<Arithmetic, Stored>(call, row, v * kLanes, min<ptrdiff_t>(kLanes, call.channels - v * kLanes),
                                      call.operands[0].at(row, 0) + first * vector_bytes,
                                      min<ptrdiff_t>(p.panel_vectors, vectors - first), place);
    }
  }
}

}  // namespace

UlnaStatus pack(const Call& call) {
  with_arithmetic(call.as<UlnaPack>().arithmetic, [&](auto arithmetic) {
    with_type(call.operands[1].type, [&](auto stored) {
      using Arithmetic = typename decltype(arithmetic)::Type;
      using Stored = typename decltype(stored)::Type;
      constexpr bool kFloating = kSame<Stored, float> || kSame<Stored, Half>;
      constexpr int kDepth = Arithmetic::kDepth;
      if constexpr (sizeof(Stored) == 1 || (kFloating && kDepth == 1) || (kSame<Stored, int16_t> && kDepth == 2))
        pack_panels<Arithmetic, Stored>(call);
    });
  });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
