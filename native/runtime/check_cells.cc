// What the kernels of the integer LSTM touch.
#include "native/runtime/bounds.h"

namespace ulna::check {
namespace {

void multiplier(Bounds& b, const UlnaMultiplier& by) { b.between(by.exponent, -31, 30); }

void rescaled_output(Bounds& b, const UlnaRescale& p) {
  multiplier(b, p.by);
  b.between(p.zero, -128, 128), b.between(p.low, -128, 127), b.between(p.high, -128, 127),
      b.between(p.shift, -128, 128);
  b.touch(0, kFloat | kInt16 | kByte, b.dense(0));
}

}  // namespace

void integer_cell(Bounds& b) {
  const auto* p = b.parameters<UlnaIntegerCell>(8);
  if (!p) return;
  for (const UlnaGate& gate : p->gates) {
    multiplier(b, gate.input), multiplier(b, gate.recurrent), multiplier(b, gate.peephole), multiplier(b, gate.gain);
  }
  b.between(p->whole_bits, 0, 6), b.between(p->clip, 0, 32767);
  rescaled_output(b, p->hidden);
  const auto touch_gates = [&](int operand, unsigned types) {
    b.touch(operand, types, b.dense(operand, (p->coupled ? 3 : 4) * b.step.channels));
  };
  touch_gates(1, kFloat), touch_gates(2, kFloat), touch_gates(4, kInt16);
  b.touch(3, kInt16, b.dense(3));
  b.writes(3), b.writes(4);
  if (b.present(5)) touch_gates(5, kInt16);
  if (b.present(6)) touch_gates(6, kInt16), touch_gates(7, kInt32);
}

void rescale_sums(Bounds& b) {
  const auto* p = b.parameters<UlnaRescale>(2);
  if (!p) return;
  rescaled_output(b, *p);
  b.touch(1, kFloat, b.dense(1));
}

}  // namespace ulna::check
