// Several vectors as one. Compilers keep the order of the source, so a long formula on one vector after another leaves
// the processor waiting for each result. On this type, each step is taken for all of them before the next.
#pragma once
#include "native/isa/vector.h"

namespace ulna::ULNA_TIER {

// AVX2 has too few registers for more.
inline constexpr int kSeveral = kVectorBytes == 32 ? 2 : 4;

struct Several {
  Floats parts[kSeveral];
};

template <class Function>
ULNA_INLINE Floats by_parts(Function&& function, Floats first, auto... rest) {
  return function(first, rest...);
}

template <class Function, class... Operands>
  requires(kSame<Operands, Several> && ...)
ULNA_INLINE Several by_parts(Function&& function, const Operands&... operands) {
  Several result;
  unroll<kSeveral>([&](auto i) ULNA_LAMBDA { result.parts[i] = function(operands.parts[i]...); });
  return result;
}

// A number as Floats or as Several.
template <class V>
ULNA_INLINE V all(float x) {
  if constexpr (kSame<V, Several>) {
    return by_parts([x]() ULNA_LAMBDA { return splat<Floats>(x); });
  } else {
    return splat<V>(x);
  }
}

ULNA_INLINE Several load_several(const char* from) {
  Several some;
  unroll<kSeveral>([&](auto i) ULNA_LAMBDA { some.parts[i] = load<Floats>(from + i * kVectorBytes); });
  return some;
}

ULNA_INLINE void store_several(char* to, Several some) {
  unroll<kSeveral>([&](auto i) ULNA_LAMBDA { store(to + i * kVectorBytes, some.parts[i]); });
}

ULNA_INLINE Several min(Several a, Several b) { return by_parts(kMin, a, b); }
ULNA_INLINE Several max(Several a, Several b) { return by_parts(kMax, a, b); }
ULNA_INLINE Several multiply_add(Several a, Several b, Several c) {
  return by_parts([](Floats x, Floats y, Floats z) ULNA_LAMBDA { return multiply_add(x, y, z); }, a, b, c);
}
ULNA_INLINE Several scale_by_power(Several a, Several n) {
  return by_parts([](Floats x, Floats power) ULNA_LAMBDA { return scale_by_power(x, power); }, a, n);
}
ULNA_INLINE Several divide(Several a, Several b) {
  return by_parts([](Floats x, Floats divisor) ULNA_LAMBDA { return divide(x, divisor); }, a, b);
}

ULNA_INLINE Several operator+(Several a, Several b) { return by_parts(kAdd, a, b); }
ULNA_INLINE Several operator*(Several a, Several b) { return by_parts(kMultiply, a, b); }
ULNA_INLINE Several operator-(Several a, Several b) {
  return by_parts([](Floats x, Floats y) ULNA_LAMBDA { return x - y; }, a, b);
}
ULNA_INLINE Several operator-(Several a) {
  return by_parts([](Floats x) ULNA_LAMBDA { return -x; }, a);
}
ULNA_INLINE Several operator+(Several a, float b) { return a + all<Several>(b); }
ULNA_INLINE Several operator-(Several a, float b) { return a - all<Several>(b); }
ULNA_INLINE Several operator*(Several a, float b) { return a * all<Several>(b); }

}  // namespace ulna::ULNA_TIER
