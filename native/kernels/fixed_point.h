// Fixed-point arithmetic that rounds exactly as TFLite's integer LSTM does. Its activations follow gemmlowp's formulas.
#pragma once
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

inline constexpr int kCells = 2 * kLanes;
using Wide = Vector<int32_t, kCells>;
inline constexpr int16_t kOne = 32767;

ULNA_INLINE Shorts shorts(int value) { return splat<Shorts>(value); }
ULNA_INLINE Wide widen(Shorts x) { return __builtin_convertvector(x, Wide); }
ULNA_INLINE Wide saturate(Wide x) { return clamp(x, splat<Wide>(-32768), splat<Wide>(32767)); }
ULNA_INLINE Shorts narrowed(Wide x) { return __builtin_convertvector(x, Shorts); }

// x / 2^bits, with ties away from zero.
template <class V>
ULNA_INLINE V shift_right(V x, int bits) {
  const V mask = splat<V>((uint32_t{1} << bits) - 1);
  return (x >> bits) - ((x & mask) > (mask >> 1) - (x < 0));
}

// x * 2^bits, saturated.
ULNA_INLINE Shorts shift_left(Shorts x, int bits) {
  const Shorts limit = shorts(kOne >> bits);
  return x > limit ? shorts(kOne) : x < -limit ? shorts(-32768) : x * shorts(1 << bits);
}

ULNA_INLINE Wide rescale(Wide x, UlnaMultiplier by) {
  using Widest = Vector<int64_t, kCells>;
  const Wide raised = as<Wide>(as<Vector<uint32_t, kCells>>(x) << static_cast<uint32_t>(max<int64_t>(by.exponent, 0)));
  const Widest product = __builtin_convertvector(raised, Widest) * int64_t{static_cast<int32_t>(by.mantissa)};
  return shift_right(__builtin_convertvector((product + (1 << 30)) >> 31, Wide), max<int64_t>(-by.exponent, 0));
}

// e^x for x up to zero with `whole_bits` before the point: a series within a quarter, and a factor for each higher bit.
ULNA_INLINE Shorts fixed_exp(Shorts x, int whole_bits) {
  constexpr int16_t kFactors[] = {25520, 19875, 12055, 4435, 600, 11, 0}, kAtCentre = 28918;
  const int quarter = 1 << (13 - whole_bits);
  const Shorts within = (x & shorts(quarter - 1)) - shorts(quarter), quarters = within - x;
  const Shorts t = within * shorts(1 << whole_bits) + 4096, square = multiply_high(t, t);
  const Shorts higher = shift_right(multiply_high(square, square), 2) + multiply_high(square, t);
  const Shorts series = t + shift_right(multiply_high(higher, shorts(10923)) + square, 1);
  Shorts result = min(multiply_high(shorts(kAtCentre), series), shorts(kOne - kAtCentre)) + kAtCentre;
  for (int bit = 0; bit < min(whole_bits + 2, 7); bit++) {
    result = (quarters & shorts(quarter << bit)) != 0 ? multiply_high(result, shorts(kFactors[bit])) : result;
  }
  if (whole_bits > 5) result = x < shorts(-128 * quarter) ? Shorts{} : result;
  return x == 0 ? shorts(kOne) : result;
}

// 2 / (1 + x) with two bits before the point, by Newton's method.
ULNA_INLINE Shorts two_over_one_plus(Shorts x) {
  const Shorts half = (x >> 1) + 16384;
  Shorts estimate = multiply_high(half, shorts(-15420)) + 23130;
  unroll<3>([&](auto) ULNA_LAMBDA {
    estimate += shift_left(multiply_high(estimate, 8192 - multiply_high(half, estimate)), 2);
  });
  return estimate;
}

ULNA_INLINE Shorts not_positive(Shorts x) { return x > 0 ? -x : x; }

ULNA_INLINE Shorts fixed_logistic(Shorts x) {
  const Shorts upper = shift_left(two_over_one_plus(fixed_exp(not_positive(x), 3)), 1);
  return x == 0 ? shorts(16384) : x > 0 ? upper : kOne - upper;
}

ULNA_INLINE Shorts fixed_tanh(Shorts x, int whole_bits) {
  const Shorts size = shift_left(two_over_one_plus(fixed_exp(not_positive(x), whole_bits + 1)) - 8192, 2);
  return x == 0 ? Shorts{} : x > 0 ? size : -size;
}

// 1 / sqrt(x) for a positive x, by five of Newton's steps with three bits before the point.
ULNA_INLINE UlnaMultiplier fixed_inverse_root(int32_t x) {
  if (x <= 1) return {INT32_MAX, 0};
  const auto times = [](int64_t a, int64_t b) { return (a * b + (1 << 30)) >> 31; };
  const auto raised = [](int64_t a, int bits) { return clamp<int64_t>(a * (1 << bits), INT32_MIN, INT32_MAX); };
  // Powers of four bring x to 28 or 29 bits.
  const int excess = (32 - __builtin_clz(x) - 28) >> 1, exponent = -11 - excess;
  const int64_t half = ((excess > 0 ? x >> 2 * excess : x << -2 * excess) / 2 + 1) / 2;
  int64_t root = 1 << 28;
  for (int step = 0; step < 5; step++) {
    root = raised(times(3 << 27, root) - times(half, raised(times(times(root, root), root), 6)), 3);
  }
  constexpr int64_t kRootOfHalf = 1518500250;
  return {times(root, kRootOfHalf) << max(exponent, 0), min(exponent, 0)};
}

}  // namespace ulna::ULNA_TIER
