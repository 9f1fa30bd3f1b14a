// One time step of the integer LSTM cell, bit for bit as TFLite has it. Nothing less will do: an output that is one
// step off feeds back, and the difference grows. So the activations follow gemmlowp's 16-bit fixed-point formulas.
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {
namespace {

constexpr int kCells = 2 * kLanes;
using Wide = Vector<int32_t, kCells>;
constexpr int16_t kOne = 32767;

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

}  // namespace

UlnaStatus integer_cell(const Call& call) {
  const UlnaIntegerCell& p = call.as<UlnaIntegerCell>();
  const Operand output = call.operands[0], state = call.operands[3];
  const ptrdiff_t cells = call.channels;
  const int whole_bits = static_cast<int>(p.whole_bits), coupled = p.coupled != 0;
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) {
    for (ptrdiff_t c = 0; c < cells; c += kCells) {
      const ptrdiff_t count = min<ptrdiff_t>(kCells, cells - c);
      const auto gate = [&](int number) ULNA_LAMBDA {
        const auto term = [&](int side) ULNA_LAMBDA {
          const char* const from = call.operands[1 + side].at(y, x) + 4 * ((number - coupled) * cells + c);
          const Floats sums[] = {
              load_first<Floats>(from, 4 * count),
              count > kLanes ? load_first<Floats>(from + kVectorBytes, 4 * (count - kLanes)) : Floats{}};
          return rescale(__builtin_convertvector(load<Vector<float, kCells>>(sums), Wide), p.gates[number][side]);
        };
        return narrowed(saturate(saturate(term(0)) + term(1)));
      };
      const Shorts forget = fixed_logistic(gate(1)), admit = coupled ? kOne - forget : fixed_logistic(gate(0));
      const Wide kept = shift_right(widen(forget) * widen(load_first<Shorts>(state.at(y, x) + 2 * c, 2 * count)), 15);
      const Wide added = shift_right(widen(admit) * widen(fixed_tanh(gate(2), 3)), 15 + whole_bits);
      Shorts cell = narrowed(saturate(kept + added));
      if (p.clip) cell = clamp(cell, shorts(-p.clip), shorts(p.clip));
      store_first(state.at(y, x) + 2 * c, cell, 2 * count);

      const Wide hidden = rescale(widen(fixed_logistic(gate(3))) * widen(fixed_tanh(cell, whole_bits)), p.hidden);
      const Wide steps =
          clamp(hidden + splat<Wide>(p.zero), splat<Wide>(-128), splat<Wide>(127)) + splat<Wide>(p.shift);
      with_type(output.type, [&](auto tag) ULNA_LAMBDA {
        using T = typename decltype(tag)::Type;
        if constexpr (!kSame<T, Half> && sizeof(T) <= 4) {
          store_first(output.at(y, x) + c * sizeof(T), __builtin_convertvector(steps, Vector<T, kCells>),
                      count * sizeof(T));
        }
      });
    }
  });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
