// Transcendental functions on vectors, good to a few parts in a million.
#pragma once
#include "native/isa/several.h"

namespace ulna::ULNA_TIER {

inline constexpr float kInfinity = __builtin_inff(), kLog2E = 1.44269504f;

ULNA_INLINE Floats floats(float x) { return splat<Floats>(x); }
ULNA_INLINE Floats magnitude(Floats x) { return as<Floats>(as<Words>(x) & 0x7fffffffu); }
ULNA_INLINE Several magnitude(Several a) {
  return by_parts([](Floats x) ULNA_LAMBDA { return magnitude(x); }, a);
}
ULNA_INLINE Floats with_sign_of(Floats sign, Floats x) {
  return as<Floats>(as<Words>(x) | (as<Words>(sign) & 1u << 31));
}

ULNA_INLINE Floats round_up(Floats x) { return -round_down(-x); }

// Nudging by the last bit moves ties, and nothing else below 2^22, across the boundary.
ULNA_INLINE Floats round_away(Floats x) { return round_even(as<Floats>(as<Words>(x) | 1u)); }

// Coefficients from the constant term up. Here and below, V is Floats or Several.
template <class V, class... Rest>
ULNA_INLINE V polynomial(V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all<V>(first);
  } else {
    return multiply_add(polynomial(x, rest...), x, all<V>(first));
  }
}

// e^x = 2^power * (1 + excess)
template <class V>
struct Exponential {
  V power, excess;
  ULNA_INLINE explicit Exponential(V x) {
    power = multiply_add(x, all<V>(kLog2E), all<V>(0x1.8p23f)) - 0x1.8p23f;
    const V rest = multiply_add(power, all<V>(2.12194440e-4f), multiply_add(power, all<V>(-0.693359375f), x));
    excess = rest * polynomial(rest, 0.9999997f, 0.4999915f, 0.1666765f, 0.04189797f, 0.00828929f);
  }
};

// 2^x within 4 parts in a million for x up to 127, and zero from -127 down.
template <class V>
ULNA_INLINE V two_to_the(V x) {
  constexpr float kRounder = 0x1.8p23f + 127;
  const V bounded = max(all<V>(-127), x), rounded = bounded + kRounder;
  const V whole = by_parts([](Floats bits) ULNA_LAMBDA { return as<Floats>(as<Words>(bits) << 23); }, rounded);
  const V rest = bounded - (rounded - kRounder);
  constexpr float kTerms[] = {0.69312418f, 0.24024098f, 0.05590644f, 0.00958286f};
  if constexpr (kVectorBytes > 16) return polynomial(rest, 1.0f, kTerms[0], kTerms[1], kTerms[2], kTerms[3]) * whole;
  // Arm's multiply-add overwrites its addend. This way none is a constant, which would have to be copied.
  const V square = rest * rest;
  const V low = multiply_add(square, all<V>(kTerms[1]), rest * kTerms[0]);
  const V high = multiply_add(square, all<V>(kTerms[3]), rest * kTerms[2]);
  return multiply_add(multiply_add(high, square, low), whole, whole);
}

template <class V>
ULNA_INLINE V exp(V x) {
  const Exponential e(clamp(x, all<V>(-104), all<V>(89)));
  return by_parts([](Floats size, Floats power) ULNA_LAMBDA { return scale_by_any_power(size, power); },
                  e.excess + 1.0f, e.power);
}

// x above zero, and e^x - 1 below, with its relative error small near zero too.
template <class V>
ULNA_INLINE V elu(V x) {
  const Exponential e(clamp(x, all<V>(-20), V{}));
  const V scale = scale_by_power(all<V>(1), e.power);
  return multiply_add(e.excess, scale, scale - 1.0f) + max(V{}, x);
}

// The logistic function or, times x, SiLU. Both are as good as zero from -86 down.
template <bool kTimesX, class V>
ULNA_INLINE V logistic(V x) {
  const V bounded = max(all<V>(-86), x);
  return divide(kTimesX ? bounded : all<V>(1), two_to_the(bounded * -kLog2E) + 1.0f);
}

// A rational fit up to 9, beyond which tanh is one.
template <class V>
ULNA_INLINE V tanh(V x) {
  const V bounded = clamp(x, all<V>(-9), all<V>(9)), square = bounded * bounded;
  const V above = polynomial(square, 1.0f, 0.128414607f, 2.86104026e-3f, 1.0476303e-5f);
  const V below = polynomial(square, 1.0f, 0.461746016f, 0.0234459423f, 2.26053519e-4f, 2.16030919e-7f);
  return clamp(divide(bounded * above, below), all<V>(-1), all<V>(1));
}

#if ULNA_HAS_HALF_ARITHMETIC
// A power of 16 makes infinity, and so exactly zero.
template <bool kTimesX>
ULNA_INLINE HalfFloats logistic(HalfFloats x) {
  const auto halves = splat<HalfFloats, float>;
  const HalfFloats power = clamp(x * halves(-kLog2E), halves(-14), halves(16));
  const HalfFloats shifted = power + halves(1536 + 15), rest = power - (shifted - halves(1536 + 15));
  const HalfFloats series = multiply_add(multiply_add(rest, halves(0.0555f), halves(0.2422f)), rest, halves(0.6932f));
  const HalfFloats scale = as<HalfFloats>(as<Vector<uint16_t, 8>>(shifted) << 10);
  const auto sum = as<float16x8_t>(multiply_add(multiply_add(series, rest, halves(1)), scale, halves(1)));
  const float16x8_t estimate = vrecpeq_f16(sum);
  const auto gate = as<HalfFloats>(vmulq_f16(estimate, vrecpsq_f16(sum, estimate)));
  return kTimesX ? x * gate : gate;
}
#endif

// x times the normal distribution. The polynomial is a fit to the eighth root of its tail, which is zero at 6.
template <class V>
ULNA_INLINE V gelu(V x) {
  const V distance = min(all<V>(6), magnitude(x));
  V tail = polynomial(distance, 0.917003193f, -0.0914783155f, -0.031759124f, -0.0010698167f, 0.00192366026f,
                      -0.000188633425f);
  unroll<3>([&](auto) ULNA_LAMBDA { tail = tail * tail; });
  return multiply_add(-distance, tail, max(V{}, x));
}

ULNA_INLINE Floats log(Floats x) {
  const auto [mantissa, exponent] = split_float(x);
  const Floats f = mantissa - 1.0f;
  const Floats series = polynomial(f, 1.0f, -0.500002089f, 0.333310062f, -0.249768021f, 0.200812195f, -0.173557692f,
                                   0.14313964f, -0.0690030336f);
  return multiply_add(f, series, exponent * 0.693147181f);
}

// For x within a quarter turn of zero. `odd` has its lowest bit set where the sign is to change.
template <class V>
ULNA_INLINE V signed_sine(V x, V odd) {
  const V y = x * polynomial(x * x, 1.0f, -0.16666657f, 8.3330255e-3f, -1.9807419e-4f, 2.6019031e-6f);
  return by_parts(
      [](Floats size, Floats bits) ULNA_LAMBDA { return as<Floats>(as<Words>(size) ^ as<Words>(bits) << 31); }, y, odd);
}

// Up to here, whole half turns can be taken off exactly in single precision.
inline constexpr float kNearAngle = 3000;

template <bool kCosine, class V>
ULNA_INLINE V near_sine(V x) {
  const V over_pi = all<V>(0.318309886f), rounder = all<V>(0x1.8p23f);
  const V shifted = kCosine ? multiply_add(x, over_pi, all<V>(0.5f)) + rounder : multiply_add(x, over_pi, rounder);
  const V turns = kCosine ? shifted - rounder - 0.5f : shifted - rounder;
  return signed_sine(multiply_add(turns, all<V>(-9.67653590e-4f), multiply_add(turns, all<V>(-3.140625f), x)), shifted);
}

// sin(x + quarter_turns * pi / 2). Half turns are taken off in double precision, for large x.
ULNA_INLINE Floats far_sine(Floats x, double quarter_turns) {
  using Doubles = Vector<double>;
  const Doubles wide = __builtin_convertvector(x, Doubles);
  const Doubles shifted = wide * 0.3183098861837907 + quarter_turns / 2 + 0x1.8p52;
  const Doubles turns = shifted - 0x1.8p52 - quarter_turns / 2;
  const Doubles rest = wide - turns * 3.141592502593994 - turns * 1.5099579909783765e-7;
  const Floats r = clamp(__builtin_convertvector(rest, Floats), floats(-1.571f), floats(1.571f));
  return signed_sine(r, as<Floats>(__builtin_convertvector(__builtin_bit_cast(Vector<uint64_t>, shifted), Words)));
}

// The remainder with the divisor's sign. Double precision keeps it exact for quotients of up to 2^29.
ULNA_INLINE Floats floor_modulo(Floats x, Floats divisor) {
  using Doubles = Vector<double>;
  const Doubles a = __builtin_convertvector(x, Doubles), b = __builtin_convertvector(divisor, Doubles);
  const Floats rest = __builtin_convertvector(a - (a / b + 0x1.8p52 - 0x1.8p52) * b, Floats);
  return rest != 0.0f && (rest < 0.0f) != (divisor < 0.0f) ? rest + divisor : rest;
}

ULNA_INLINE Floats power(Floats base, Floats exponent) {
  const Floats size = exp(exponent * log(magnitude(base)));
  const Ints whole = round_even(exponent) == exponent;
  const Ints odd = whole & (round_even(exponent * 0.5f) != exponent * 0.5f);
  const Floats result = base < 0.0f && !whole ? floats(__builtin_nanf("")) : odd ? with_sign_of(base, size) : size;
  return exponent == 0.0f || base == 1.0f ? floats(1) : result;
}

}  // namespace ulna::ULNA_TIER
