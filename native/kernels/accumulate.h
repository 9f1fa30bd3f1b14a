// The arithmetics of convolutions, and how their sums become outputs.
#pragma once
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

// An arithmetic multiplies 32-bit lanes of kDepth inputs by as many weights.
template <class Weight>
struct FloatArithmetic {
  using Lane = float;
  using Sum = Floats;
  static constexpr int kDepth = 1, kWeightBytes = kLanes * sizeof(Weight);
  static ULNA_INLINE Floats weights(const char* from) { return load_as<float, Weight>(from); }
  static ULNA_INLINE Floats accumulate(Floats sum, Floats input, Floats weights) {
    return multiply_add(input, weights, sum);
  }
};

template <int kElements, Ints (*kDot)(Ints, Ints, Ints)>
struct IntegerArithmetic {
  using Lane = int32_t;
  using Sum = Ints;
  static constexpr int kDepth = kElements, kWeightBytes = kVectorBytes;
  static ULNA_INLINE Ints weights(const char* from) { return load<Ints>(from); }
  static ULNA_INLINE Ints accumulate(Ints sum, Ints input, Ints weights) { return kDot(sum, input, weights); }
};

#if ULNA_DOT_DEPTH == 4
using ByteArithmetic = IntegerArithmetic<4, dot>;
#endif

// Calls body(Tag<Arithmetic>). The checker lets through only those that the tier has.
template <class Body>
ULNA_INLINE void with_arithmetic(int64_t arithmetic, Body&& body) {
#if ULNA_DOT_DEPTH == 4
  if (arithmetic == ULNA_ARITHMETIC_BYTES) return body(Tag<ByteArithmetic>{});
#endif
#if ULNA_HAS_PAIRS
  if (arithmetic == ULNA_ARITHMETIC_PAIRS) return body(Tag<IntegerArithmetic<2, dot_pairs>>{});
#endif
#if ULNA_HAS_HALF
  if (arithmetic == ULNA_ARITHMETIC_HALF_WEIGHTS) return body(Tag<FloatArithmetic<Half>>{});
#endif
  static_cast<void>(arithmetic);
  body(Tag<FloatArithmetic<float>>{});
}

template <class Arithmetic>
constexpr ptrdiff_t packed_bytes_per_vector(ptrdiff_t weight_rows) {
  return ULNA_PANEL_HEADER_ROWS * kVectorBytes + weight_rows * Arithmetic::kWeightBytes;
}

// The last part of a tile's work. A tile is kHeight pixels by kWidth vectors of channels.
struct Finish {
  float low, high, zero;
  bool scaled, sloped, clamped;
  UlnaType type;
};

ULNA_INLINE Finish finish_of(const UlnaConvolve& p, UlnaType output) {
  return {float_of(p.low), float_of(p.high), float_of(p.output_zero), p.scaled != 0, p.sloped != 0, p.clamped != 0,
          output};
}

template <int kHeight, int kWidth, class Body>
ULNA_INLINE void over_tile(Body&& body) {
  unroll<kHeight>([&](auto m) ULNA_LAMBDA { unroll<kWidth>([&](auto v) ULNA_LAMBDA { body(m, v); }); });
}

template <class V, int kWidth>
ULNA_INLINE V header_row(const char* panel, UlnaPanelRow row, int vector) {
  return load<V>(panel + (row * kWidth + vector) * kVectorBytes);
}

template <int kHeight, int kWidth>
ULNA_INLINE void clamp_tile(Floats (&tile)[kHeight][kWidth], const Finish& finish) {
  if (!finish.clamped) return;
  const Floats low = splat<Floats>(finish.low), high = splat<Floats>(finish.high);
  over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { tile[m][v] = clamp(tile[m][v], low, high); });
}

// `pixel(m)` is where row m of the tile goes, and `last` counts the channels of its last vector.
template <class V, int kHeight, int kWidth, class Pixel>
ULNA_INLINE void store_words(V (&tile)[kHeight][kWidth], ptrdiff_t last, Pixel&& pixel) {
  const auto write = [&](ptrdiff_t count) ULNA_LAMBDA {
    unroll<kHeight>([&](auto m) ULNA_LAMBDA {
      char* const to = pixel(m);
      unroll<kWidth>([&](auto v) ULNA_LAMBDA {
        store_first(to + v * kVectorBytes, tile[m][v], 4 * (v + 1 == kWidth ? count : kLanes));
      });
    });
  };
  last == kLanes ? write(kLanes) : write(last);
}

template <int kHeight, int kWidth, class Pixel>
ULNA_INLINE void store_floats(Floats (&tile)[kHeight][kWidth], const Finish& finish, const char* panel, ptrdiff_t last,
                              Pixel&& pixel) {
  if (finish.sloped) {
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
      const Floats x = tile[m][v];
      tile[m][v] = x < 0.0f ? x * header_row<Floats, kWidth>(panel, ULNA_PANEL_EXTRA, v) : x;
    });
  }
  clamp_tile(tile, finish);
  store_words(tile, last, pixel);
}

template <int kHeight, int kWidth, class Pixel>
ULNA_INLINE void store_bytes(Floats (&tile)[kHeight][kWidth], const Finish& finish, const char* panel, ptrdiff_t last,
                             Pixel&& pixel) {
  const Floats zero = splat<Floats>(finish.zero);
  unroll<kWidth>([&](auto v) ULNA_LAMBDA {
    const Floats scale = header_row<Floats, kWidth>(panel, ULNA_PANEL_SCALE, v);
    unroll<kHeight>([&](auto m) ULNA_LAMBDA { tile[m][v] = multiply_add(tile[m][v], scale, zero); });
  });
  clamp_tile(tile, finish);

  // Four vectors narrow to one, which holds one, two or four pixels.
  constexpr int kSlots = kWidth == 3 ? 4 : kWidth, kPixels = 4 / kSlots, kGroups = (kHeight + kPixels - 1) / kPixels;
  Bytes bytes[kGroups];
  const auto narrow_all = [&](auto type) ULNA_LAMBDA {
    unroll<kGroups>([&](auto g) ULNA_LAMBDA {
      const auto part = [&](int i) ULNA_LAMBDA {
        return round_to_int(tile[min(g * kPixels + i / kSlots, kHeight - 1)][min(i % kSlots, kWidth - 1)]);
      };
      bytes[g] = narrow(type, part(0), part(1), part(2), part(3));
    });
  };
  finish.type == ULNA_TYPE_INT8 ? narrow_all(Tag<int8_t>{}) : narrow_all(Tag<uint8_t>{});
  const auto write = [&](ptrdiff_t count) ULNA_LAMBDA {
    unroll<kHeight>([&](auto m) ULNA_LAMBDA {
      const auto channels = slice<m % kPixels * kSlots * kLanes, kSlots * kLanes>(bytes[m / kPixels]);
      store_first(pixel(m), channels, (kWidth - 1) * kLanes + count);
    });
  };
  last == kLanes ? write(kLanes) : write(last);
}

}  // namespace ulna::ULNA_TIER
