// The arithmetics of convolutions. Each multiplies a lane of kDepth inputs by as many weights for each channel.
#pragma once
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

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

template <class Bits, int kElements, Ints (*kDot)(Ints, Ints, Ints)>
struct IntegerArithmetic {
  using Lane = Bits;
  using Sum = Ints;
  static constexpr int kDepth = kElements, kWeightBytes = sizeof(Bits) * kLanes;
  static ULNA_INLINE Ints weights(const char* from) { return load<Ints>(from); }
  static ULNA_INLINE Ints accumulate(Ints sum, Ints input, Ints weights) { return kDot(sum, input, weights); }
};

#if ULNA_DOT_DEPTH == 4
using ByteArithmetic = IntegerArithmetic<int32_t, 4, dot>;
#endif

#if ULNA_HAS_MATRICES
using MatrixArithmetic = IntegerArithmetic<int64_t, 8, matrix_product>;
#endif

#if ULNA_HAS_HALF_ARITHMETIC
struct HalfArithmetic {
  using Lane = _Float16;
  using Sum = HalfFloats;
  static constexpr int kDepth = 1, kWeightBytes = kVectorBytes;
  static ULNA_INLINE Sum weights(const char* from) { return load<Sum>(from); }
  static ULNA_INLINE Sum accumulate(Sum sum, Sum input, Sum weights) { return multiply_add(input, weights, sum); }
};
#endif

// Weights of four bits, with each two rows in one of bytes. A weight is taken 16 times, which saves a shift, except
// where -128 would overflow.
inline constexpr int kNibbleFactor = kEmulatesDot ? 1 : 16;

template <class Base>
struct NibbleArithmetic : Base {
  using Widened = Base;
  static constexpr int kRowBytes = kLanes * (Base::kDepth < 4 ? Base::kDepth : 4);

  template <int kHalf>
  static ULNA_INLINE Base::Sum weights(const char* from) {
    using Row = Vector<int8_t, kRowBytes>;
    const auto both = load_afresh<Vector<uint8_t, kRowBytes>>(from);
    Row row = as<Row>(kHalf ? both : both << 4);
    row = kNibbleFactor == 1 ? row >> 4 : kHalf ? row & -16 : row;
    if constexpr (Base::kDepth == 1) {
      return to_floats(__builtin_convertvector(row, Ints));
    } else if constexpr (Base::kDepth == 2) {
      return as<Ints>(__builtin_convertvector(row, Shorts));
    } else {
      return as<Ints>(row);
    }
  }
};

template <class Arithmetic>
inline constexpr bool kHasNibbles = requires { typename Arithmetic::Widened; };

// The arithmetic in which the tier multiplies bytes, and the only one with nibbles.
#if ULNA_HAS_MATRICES
using TierBytes = MatrixArithmetic;
#elif ULNA_DOT_DEPTH == 4
using TierBytes = ByteArithmetic;
#elif ULNA_HAS_PAIRS
using TierBytes = IntegerArithmetic<int32_t, 2, dot_pairs>;
#else
using TierBytes = FloatArithmetic<float>;
#endif

// Calls body(Tag<Arithmetic>). The checker lets through only those that the tier has.
template <class Body>
ULNA_INLINE void with_arithmetic([[maybe_unused]] int64_t arithmetic, Body&& body) {
#if ULNA_HAS_MATRICES
  // The tier below serves the others.
  body(Tag<MatrixArithmetic>{});
#else
#if ULNA_DOT_DEPTH == 4
  if (arithmetic == ULNA_ARITHMETIC_BYTES) return body(Tag<ByteArithmetic>{});
#endif
#if ULNA_HAS_PAIRS
  if (arithmetic == ULNA_ARITHMETIC_PAIRS) return body(Tag<IntegerArithmetic<int32_t, 2, dot_pairs>>{});
#endif
#if ULNA_HAS_HALF_WEIGHTS
  if (arithmetic == ULNA_ARITHMETIC_HALF_WEIGHTS) return body(Tag<FloatArithmetic<Half>>{});
#endif
#if ULNA_HAS_HALF_ARITHMETIC
  if (arithmetic == ULNA_ARITHMETIC_HALF) return body(Tag<HalfArithmetic>{});
#endif
  body(Tag<FloatArithmetic<float>>{});
#endif
}

// The channels in a vector of sums.
template <class Sum>
inline constexpr int kChannelsOf = sizeof(Sum) / sizeof(Sum{}[0]);

template <class Arithmetic>
constexpr ptrdiff_t lanes_in_run(ptrdiff_t run) {
  constexpr ptrdiff_t kTogether = kHasNibbles<Arithmetic> && Arithmetic::kDepth < 8 ? 2 : 1;
  return (run + kTogether * Arithmetic::kDepth - 1) / (kTogether * Arithmetic::kDepth) * kTogether;
}

template <class Arithmetic>
constexpr ptrdiff_t packed_bytes_per_vector(ptrdiff_t lanes, ptrdiff_t taps = 1) {
  const ptrdiff_t nibble_bytes = lanes * Arithmetic::kDepth * kLanes / 2 + sizeof(Halves);
  return ULNA_PANEL_HEADER_ROWS * kVectorBytes +
         taps * (kHasNibbles<Arithmetic> ? nibble_bytes : lanes * Arithmetic::kWeightBytes);
}

}  // namespace ulna::ULNA_TIER
