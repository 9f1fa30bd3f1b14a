// What the kernels that map, reduce or move elements touch.
#include "native/runtime/bounds.h"

namespace ulna::check {
namespace {

bool is_sound(const UlnaInstruction& instruction, int64_t operands, bool floating) {
  const auto temporary = [](int64_t number) { return number >= 0 && number < ULNA_TEMPORARIES; };
  switch (instruction.operation) {
    case ULNA_OP_LOAD:
      return instruction.a > 0 && instruction.a < operands;
    case ULNA_OP_AFFINE:
    case ULNA_OP_CLAMP:
      return true;
    case ULNA_OP_SELECT:
      return temporary(instruction.a) && temporary(instruction.b);
    case ULNA_OP_SAVE:
    case ULNA_OP_ADD_SCALED:
      return temporary(instruction.a);
    default:
      return instruction.operation >= 0 && instruction.operation < (floating ? ULNA_OP_COUNT : ULNA_OP_FLOOR) &&
             instruction.a < ULNA_TEMPORARIES;
  }
}

unsigned result_of(const Bounds& b, int64_t reduction) {
  const bool widens = b.element(1) < 4 && (reduction == ULNA_REDUCE_SUM || reduction == ULNA_REDUCE_PRODUCT);
  return widens ? kInt32 : type_bit(b.type(1));
}

}  // namespace

void elementwise(Bounds& b) {
  if (!b.require(b.step.parameters % 3 == 1)) return;
  const bool floating = b.words[0] == ULNA_TYPE_FLOAT32;
  const bool bytes = b.words[0] == ULNA_TYPE_INT8 || b.words[0] == ULNA_TYPE_UINT8;
  b.require(floating || bytes || b.words[0] == ULNA_TYPE_INT32 || b.words[0] == ULNA_TYPE_INT64);
  const auto* const instructions = reinterpret_cast<const UlnaInstruction*>(b.words + 1);
  for (int64_t i = 0; i < b.step.parameters / 3; i++) b.require(is_sound(instructions[i], b.step.operands, floating));
  for (int i = 0; i < b.step.operands; i++) b.touch(i, bytes ? kByte : i ? kAnyType : kAnyType & ~kHalf, b.channels(i));
}

void lookup(Bounds& b) {
  if (!b.takes(3, 0)) return;
  b.touch(0, kByte, b.channels(0));
  b.touch(1, kByte, b.channels(1));
  b.touch_fixed(2, kByte, Reach::bytes(256));
}

void pool(Bounds& b) {
  const auto* p = b.parameters<UlnaPool>(2);
  if (!p || !b.between(p->reduction, 0, ULNA_REDUCE_MAX)) return;
  b.touch(0, result_of(b, p->reduction), b.dense(0));
  b.touch(1, kAnyType & ~kHalf, b.dense(1).over(p->taps));
}

void reduce(Bounds& b) {
  const auto* p = b.parameters<UlnaReduce>(2);
  if (!p || !b.between(p->reduction, 0, ULNA_REDUCE_MAX)) return;
  b.touch(0, result_of(b, p->reduction), Reach::bytes(b.element(0)));
  b.touch(1, kAnyType & ~kHalf, b.dense(1));
}

void softmax(Bounds& b) {
  if (!b.parameters<UlnaSoftmax>(2)) return;
  b.touch(0, kFloat, b.dense(0));
  b.touch(1, kFloat, b.dense(1));
}

void normalize(Bounds& b) {
  if (!b.parameters<UlnaNormalize>(4)) return;
  for (int i = 0; i < 2; i++) b.touch(i, kFloat, b.dense(i));
  for (int i = 2; i < 4; i++) {
    if (b.present(i)) b.touch_fixed(i, kFloat, b.dense(i));
  }
}

void interpolate(Bounds& b) {
  const auto* p = b.parameters<UlnaInterpolate>(3);
  if (!p) return;
  b.touch(0, kFloat, b.dense(0));
  b.touch(1, kAnyType, b.dense(1).times(p->count, p->stride));
  b.touch(2, kInt32, Reach::bytes(8));
}

void copy(Bounds& b) {
  if (!b.takes(2, 0)) return;
  b.touch(0, kAnyType, b.channels(0));
  b.touch(1, type_bit(b.type(0)), b.channels(1));
}

void border(Bounds& b) {
  const auto* p = b.parameters<UlnaBorder>(1);
  if (!p) return;
  b.between(p->left, 0, b.step.columns), b.between(p->right, 0, b.step.columns), b.between(p->bottom, 0, b.step.rows);
  b.touch(0, kAnyType, b.dense(0));
}

}  // namespace ulna::check
