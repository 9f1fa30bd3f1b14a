// Transcendental functions on vectors, good to a few parts in ten million.
#pragma once
#include "native/isa/vector.h"

namespace ulna::ULNA_TIER {

inline constexpr float kInfinity = __builtin_inff(), kLog2E = 1.44269504f;

ULNA_INLINE Floats floats(float x) { return splat<Floats>(x); }
ULNA_INLINE Floats magnitude(Floats x) { return as<Floats>(as<Words>(x) & 0x7fffffffu); }
ULNA_INLINE Floats with_sign_of(Floats sign, Floats x) {
  return as<Floats>(as<Words>(x) | (as<Words>(sign) & 1u << 31));
}

ULNA_INLINE Floats round_down(Floats x) {
  const Floats nearest = round_even(x);
  return nearest > x ? nearest - 1.0f : nearest;
}

// Nudging by the last bit moves ties, and nothing else below 2^22, across the boundary.
ULNA_INLINE Floats round_away(Floats x) { return round_even(as<Floats>(as<Words>(x) | 1u)); }

// Coefficients from the constant term up.
template <class... Rest>
ULNA_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return floats(first);
  } else {
    return multiply_add(polynomial(x, rest...), x, floats(first));
  }
}

// e^x = 2^power * (1 + excess)
struct Exponential {
  Floats power, excess;
  ULNA_INLINE explicit Exponential(Floats x) {
    power = multiply_add(x, floats(kLog2E), floats(0x1.8p23f)) - 0x1.8p23f;
    const Floats rest = multiply_add(power, floats(2.12194440e-4f), multiply_add(power, floats(-0.693359375f), x));
    excess = rest * polynomial(rest, 0.9999997f, 0.4999915f, 0.1666765f, 0.04189797f, 0.00828929f);
  }
};

// For x between -126 and 127.
ULNA_INLINE Floats two_to_the(Floats x) {
  const Floats whole = x + 0x1.8p23f - 0x1.8p23f;
  const Floats rest =
      polynomial(x - whole, 1.0f, 0.693146977f, 0.240222419f, 0.055507339f, 0.00967152334f, 0.00132647051f);
  return scale_by_power(rest, whole);
}

ULNA_INLINE Floats exp(Floats x) {
  const Exponential e(min(floats(89), x));
  const Floats half = round_even(e.power * 0.5f);
  return x < -87.3f ? Floats{} : scale_by_power(scale_by_power(e.excess + 1.0f, half), e.power - half);
}

// e^x - 1 for x up to zero, with its relative error small near zero too.
ULNA_INLINE Floats exp_minus_one(Floats x) {
  const Exponential e(max(floats(-20), x));
  const Floats scale = scale_by_power(floats(1), e.power);
  return multiply_add(e.excess, scale, scale - 1.0f);
}

ULNA_INLINE Floats logistic(Floats x) {
  return reciprocal(1.0f + two_to_the(clamp(x * -kLog2E, floats(-125), floats(125))));
}

// A rational fit up to 9, beyond which tanh is one.
ULNA_INLINE Floats tanh(Floats x) {
  const Floats bounded = clamp(x, floats(-9), floats(9)), square = bounded * bounded;
  const Floats above = polynomial(square, 1.0f, 0.128414607f, 2.86104026e-3f, 1.0476303e-5f);
  const Floats below = polynomial(square, 1.0f, 0.461746016f, 0.0234459423f, 2.26053519e-4f, 2.16030919e-7f);
  return clamp(bounded * above * reciprocal(below), floats(-1), floats(1));
}

#if ULNA_HAS_HALF_ARITHMETIC
// A power of 16 makes infinity, and so exactly zero.
ULNA_INLINE HalfFloats logistic(HalfFloats x) {
  const auto halves = splat<HalfFloats, float>;
  const HalfFloats power = clamp(x * halves(-kLog2E), halves(-14), halves(16));
  const HalfFloats shifted = power + halves(1536 + 15), rest = power - (shifted - halves(1536 + 15));
  const HalfFloats series = multiply_add(multiply_add(rest, halves(0.0555f), halves(0.2422f)), rest, halves(0.6932f));
  const HalfFloats scale = as<HalfFloats>(as<Vector<uint16_t, 8>>(shifted) << 10);
  const auto sum = as<float16x8_t>(multiply_add(multiply_add(series, rest, halves(1)), scale, halves(1)));
  const float16x8_t estimate = vrecpeq_f16(sum);
  return as<HalfFloats>(vmulq_f16(estimate, vrecpsq_f16(sum, estimate)));
}
#endif

// x times the normal distribution. The polynomial is a fit to the eighth root of its tail, which is zero at 6.
ULNA_INLINE Floats gelu(Floats x) {
  const Floats distance = min(floats(6), magnitude(x));
  Floats tail = polynomial(distance, 0.917003193f, -0.0914783155f, -0.031759124f, -0.0010698167f, 0.00192366026f,
                           -0.000188633425f);
  unroll<3>([&](auto) ULNA_LAMBDA { tail *= tail; });
  return multiply_add(-distance, tail, max(Floats{}, x));
}

ULNA_INLINE Floats log(Floats x) {
  const auto [mantissa, exponent] = split_float(x);
  const Floats f = mantissa - 1.0f;
  const Floats series = polynomial(f, 1.0f, -0.500002089f, 0.333310062f, -0.249768021f, 0.200812195f, -0.173557692f,
                                   0.14313964f, -0.0690030336f);
  return multiply_add(f, series, exponent * 0.693147181f);
}

// For x within a quarter turn of zero. `odd` has its lowest bit set where the sign is to change.
ULNA_INLINE Floats signed_sine(Floats x, Words odd) {
  const Floats y = x * polynomial(x * x, 1.0f, -0.16666657f, 8.3330255e-3f, -1.9807419e-4f, 2.6019031e-6f);
  return as<Floats>(as<Words>(y) ^ odd << 31);
}

// Up to here, whole half turns can be taken off exactly in single precision.
inline constexpr float kNearAngle = 3000;

// sin(x + half_turns * pi), for half_turns of 0 or 0.5.
ULNA_INLINE Floats near_sine(Floats x, Floats half_turns) {
  const Floats shifted = multiply_add(x, floats(0.318309886f), half_turns) + 0x1.8p23f;
  const Floats turns = shifted - 0x1.8p23f - half_turns;
  const Floats rest = multiply_add(turns, floats(-9.67502594e-4f), multiply_add(turns, floats(-3.140625f), x));
  return signed_sine(multiply_add(turns, floats(-1.50995799e-7f), rest), as<Words>(shifted));
}

// sin(x + quarter_turns * pi / 2). Half turns are taken off in double precision, for large x.
ULNA_INLINE Floats far_sine(Floats x, double quarter_turns) {
  using Doubles = Vector<double>;
  const Doubles wide = __builtin_convertvector(x, Doubles);
  const Doubles shifted = wide * 0.3183098861837907 + quarter_turns / 2 + 0x1.8p52;
  const Doubles turns = shifted - 0x1.8p52 - quarter_turns / 2;
  const Doubles rest = wide - turns * 3.141592502593994 - turns * 1.5099579909783765e-7;
  const Floats r = clamp(__builtin_convertvector(rest, Floats), floats(-1.571f), floats(1.571f));
  return signed_sine(r, __builtin_convertvector(__builtin_bit_cast(Vector<uint64_t>, shifted), Words));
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
