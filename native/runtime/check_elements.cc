// What the kernels that map, reduce or move elements touch.
#include "native/runtime/bounds.h"

namespace ulna::check {
namespace {

bool is_sound(const Bounds& b, const UlnaInstruction& instruction) {
  const auto [operation, first, second] = instruction;
  const int64_t domain = b.words[0];
  const auto is_place = [&](int64_t place, unsigned other_types = 0) {
    if (place < ULNA_TEMPORARIES) return place >= 0 && operation != ULNA_OP_LOAD;
    const int64_t operand = place - ULNA_TEMPORARIES;
    if (operand == 0 || operand >= b.step.operands) return false;
    const UlnaType type = b.type(static_cast<int>(operand));
    return type == domain || kTypeBytes[domain] == 1 || (type_bit(type) & other_types);
  };
  const unsigned converted = domain == ULNA_TYPE_FLOAT32 ? kByte : 0;
  switch (operation) {
    case ULNA_OP_LOAD:
      return is_place(first, kAnyType);
    case ULNA_OP_SAVE:
      return first >= 0 && first < ULNA_TEMPORARIES;
    case ULNA_OP_AFFINE:
    case ULNA_OP_CLAMP:
      return true;
    case ULNA_OP_SELECT:
      return is_place(first) && is_place(second);
    case ULNA_OP_ADD_SCALED:
      return is_place(first, converted);
    default:
      if (operation >= ULNA_OP_ABS) return operation < (domain <= ULNA_TYPE_FLOAT16 ? ULNA_OP_COUNT : ULNA_OP_FLOOR);
      return operation >= 0 && (first < 0 || is_place(first, operation == ULNA_OP_MUL ? converted : 0));
  }
}

unsigned result_of(const Bounds& b, int64_t reduction) {
  const bool widens = b.element(1) < 4 && (reduction == ULNA_REDUCE_SUM || reduction == ULNA_REDUCE_PRODUCT);
  return !widens ? type_bit(b.type(1)) : b.type(1) == ULNA_TYPE_FLOAT16 ? kFloat : kInt32;
}

}  // namespace

void elementwise(Bounds& b) {
  const int64_t length = b.step.parameters / 3;
  if (!b.require(b.step.parameters % 3 == 1) || !b.between(length, 1, ULNA_MAX_INSTRUCTIONS)) return;
  const int64_t domain = b.words[0];
  if (!b.between(domain, 0, ULNA_TYPE_COUNT - 1)) return;
  const auto* const instructions = reinterpret_cast<const UlnaInstruction*>(b.words + 1);
  for (int64_t i = 0; i < length; i++) b.require(is_sound(b, instructions[i]));
  const unsigned own = type_bit(static_cast<UlnaType>(domain));
  const unsigned inputs = kTypeBytes[domain] == 1 ? kByte : kTypeBytes[domain] == 2 ? own : kAnyType;
  b.touch(0, own == kInt16 ? kInt16 | kByte : own & (kFloat | kHalf) ? inputs : inputs & ~kHalf, b.channels(0));
  for (int i = 1; i < b.step.operands; i++) b.touch(i, inputs, b.channels(i));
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
  Reach inside = b.dense(1);
  const auto spread = [&](const UlnaPoolAxis& axis, int64_t pixels, int64_t pixel_stride, int64_t tap_stride) {
    if (!b.between(axis.step, 0, INT32_MAX) || !b.between(axis.margin, 0, INT32_MAX)) return;
    const Reach before = Reach{}.times(axis.margin + 1, tap_stride);
    inside = inside.times(axis.size, tap_stride);
    if (!b.require(before.valid)) return;
    inside.low += before.low + before.high, inside.high += before.low + before.high;
    int64_t moved;
    if (axis.step)
      return void(b.require(!__builtin_mul_overflow(axis.step, tap_stride, &moved) && moved == pixel_stride));
    inside = inside.times(pixels, pixel_stride);
  };
  spread(p->down, b.step.rows, b.stride(1, ULNA_ROW_AXIS), p->taps.row_stride);
  spread(p->across, b.step.columns, b.stride(1, ULNA_COLUMN_AXIS), p->taps.column_stride);
  b.touch(1, kAnyType, b.dense(1).over(p->taps), &inside);
}

void reduce(Bounds& b) {
  const auto* p = b.parameters<UlnaReduce>(2);
  if (!p || !b.between(p->reduction, 0, ULNA_REDUCE_MAX)) return;
  b.touch(0, result_of(b, p->reduction), Reach::bytes(b.element(0)));
  b.touch(1, kAnyType, b.dense(1));
}

void softmax(Bounds& b) {
  if (!b.parameters<UlnaSoftmax>(3)) return;
  if (b.present(2)) b.touch(2, kInt32, Reach::bytes(8)), b.writes(2);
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
  b.touch(0, b.type(1) == ULNA_TYPE_FLOAT16 ? kFloat | kHalf : kFloat, b.dense(0));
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
