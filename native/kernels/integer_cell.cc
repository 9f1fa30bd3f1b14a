// One time step of the integer LSTM cell, bit for bit as TFLite has it. Nothing less will do: an output that is one
// step off feeds back, and the difference grows.
#include "native/kernels/fixed_point.h"

namespace ulna::ULNA_TIER {
namespace {

enum { kOutput, kFromInput, kFromOutput, kState, kGates, kPeepholes, kGains, kBiases };
enum { kInputGate, kForgetGate, kCellGate, kOutputGate };

// Calls body(first, count).
template <class Body>
ULNA_INLINE void in_cells(ptrdiff_t cells, Body&& body) {
  for (ptrdiff_t c = 0; c < cells; c += kCells) body(c, min<ptrdiff_t>(kCells, cells - c));
}

ULNA_INLINE Shorts read_shorts(const char* row, ptrdiff_t c, ptrdiff_t count) {
  return load_first<Shorts>(row + 2 * c, 2 * count);
}

template <class T>
ULNA_INLINE Wide read_wide(const char* row, ptrdiff_t c, ptrdiff_t count) {
  const Vector<T> halves[] = {
      load_first<Vector<T>>(row + 4 * c, 4 * count),
      count > kLanes ? load_first<Vector<T>>(row + 4 * (c + kLanes), 4 * (count - kLanes)) : Vector<T>{}};
  return __builtin_convertvector(load<Vector<T, kCells>>(halves), Wide);
}

ULNA_INLINE void write_steps(char* row, UlnaType type, ptrdiff_t c, ptrdiff_t count, Wide x, const UlnaRescale& p) {
  const Wide steps = clamp(rescale(x, p.by) + splat<Wide>(p.zero), splat<Wide>(p.low), splat<Wide>(p.high));
  with_type(type, [&]<class T>(Tag<T>) ULNA_LAMBDA {
    if constexpr (!kSame<T, Half> && sizeof(T) <= 4) {
      const auto stored = __builtin_convertvector(steps + splat<Wide>(p.shift), Vector<T, kCells>);
      store_first(row + c * sizeof(T), stored, count * sizeof(T));
    }
  });
}

void normalize_gate(char* gate, const char* gains, const char* biases, ptrdiff_t cells, const UlnaGate& p) {
  Vector<int64_t, kCells> sums = {}, squares = {};
  in_cells(cells, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
    const Wide x = widen(read_shorts(gate, c, count));
    sums += __builtin_convertvector(x, decltype(sums)), squares += __builtin_convertvector(x * x, decltype(sums));
  });
  // Both have ten bits behind the point. TFLite's share is exact only for a power of two.
  const int64_t mean = fold(sums, kAdd) * 1024 / cells, mean_square = fold(squares, kAdd) * ((1 << 20) / cells);
  const int64_t variance = (mean_square - mean * mean) >> 20;
  const UlnaMultiplier spread = fixed_inverse_root(static_cast<int32_t>(variance < 1 ? p.least_variance : variance));
  in_cells(cells, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
    const Wide normal = rescale(widen(read_shorts(gate, c, count)) * 1024 - splat<Wide>(mean), spread);
    const Wide scaled = normal * widen(read_shorts(gains, c, count)) + read_wide<int32_t>(biases, c, count);
    store_first(gate + 2 * c, narrowed(saturate(rescale(shift_right(scaled, 10), p.gain))), 2 * count);
  });
}

// Writes what goes into a gate's activation, and returns where.
const char* make_gate(const Call& call, ptrdiff_t y, ptrdiff_t x, int number) {
  const UlnaGate p = call.as<UlnaIntegerCell>().gates[number];
  const ptrdiff_t cells = call.channels, first = (number - (call.as<UlnaIntegerCell>().coupled != 0)) * cells;
  const auto own = [&](int i) ULNA_LAMBDA {
    return call.operands[i].data ? call.operands[i].at(y, x) + first * call.operands[i].channel : nullptr;
  };
  const char *const from_input = own(kFromInput), *const from_output = own(kFromOutput);
  const char *const peepholes = own(kPeepholes), *const state = call.operands[kState].at(y, x);
  char* const gate = own(kGates);
  in_cells(cells, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
    Wide sum = saturate(rescale(read_wide<float>(from_input, c, count), p.input));
    sum = saturate(sum + rescale(read_wide<float>(from_output, c, count), p.recurrent));
    if (peepholes) {
      const Wide seen = widen(read_shorts(peepholes, c, count)) * widen(read_shorts(state, c, count));
      sum = saturate(sum + rescale(seen, p.peephole));
    }
    store_first(gate + 2 * c, narrowed(sum), 2 * count);
  });
  if (own(kGains)) normalize_gate(gate, own(kGains), own(kBiases), cells, p);
  return gate;
}

}  // namespace

UlnaStatus integer_cell(const Call& call) {
  const UlnaIntegerCell& p = call.as<UlnaIntegerCell>();
  const Operand output = call.operands[kOutput];
  const int whole_bits = static_cast<int>(p.whole_bits);
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) {
    char* const state = call.operands[kState].at(y, x);
    const char* const input_gate = p.coupled ? nullptr : make_gate(call, y, x, kInputGate);
    const char *const forget_gate = make_gate(call, y, x, kForgetGate), *const fresh = make_gate(call, y, x, kCellGate);
    in_cells(call.channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const Shorts forget = fixed_logistic(read_shorts(forget_gate, c, count));
      const Shorts admit = input_gate ? fixed_logistic(read_shorts(input_gate, c, count)) : kOne - forget;
      const Wide kept = shift_right(widen(forget) * widen(read_shorts(state, c, count)), 15);
      const Wide added =
          shift_right(widen(admit) * widen(fixed_tanh(read_shorts(fresh, c, count), 3)), 15 + whole_bits);
      const Shorts cell = narrowed(saturate(kept + added));
      store_first(state + 2 * c, p.clip ? clamp(cell, shorts(-p.clip), shorts(p.clip)) : cell, 2 * count);
    });
    // Its peephole sees the new state.
    const char* const output_gate = make_gate(call, y, x, kOutputGate);
    in_cells(call.channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const Shorts shown = fixed_logistic(read_shorts(output_gate, c, count));
      const Wide hidden = widen(shown) * widen(fixed_tanh(read_shorts(state, c, count), whole_bits));
      write_steps(output.at(y, x), output.type, c, count, hidden, p.hidden);
    });
  });
  return ULNA_OK;
}

UlnaStatus rescale_sums(const Call& call) {
  const Operand output = call.operands[0], sums = call.operands[1];
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) {
    in_cells(call.channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      write_steps(output.at(y, x), output.type, c, count, read_wide<float>(sums.at(y, x), c, count),
                  call.as<UlnaRescale>());
    });
  });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
