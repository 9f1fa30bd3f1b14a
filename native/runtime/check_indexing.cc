// What the kernels that index or rank elements touch. Wherever data picks the place, every place that it can pick
// counts.
#include "native/runtime/bounds.h"

namespace ulna::check {
namespace {

void indexed(Bounds& b, int displaced) {
  const auto* p = b.parameters<UlnaIndexing>(3);
  if (!p || !b.between(p->depth, 1, ULNA_MAX_INDEX_DEPTH)) return;
  Reach anywhere = b.dense(displaced);
  for (int64_t i = 0; i < p->depth; i++) anywhere = anywhere.times(p->limits[i], p->strides[i]);
  const unsigned types = type_bit(b.type(0)) & (p->adds ? kFloat | kInt64 | kInt32 | kByte : kAnyType);
  b.touch(displaced, types, anywhere);
  b.touch(1 - displaced, types, b.dense(1 - displaced));
  b.touch(2, kInt32 | kInt64, Reach::bytes(b.element(2)).times(p->depth, b.stride(2, ULNA_CHANNEL_AXIS)));
}

// `count` neighbours, whatever the operand's strides.
Reach elements(const Bounds& b, int operand, int64_t count) {
  return count ? Reach::bytes(b.element(operand)).times(count, b.element(operand)) : Reach{};
}

}  // namespace

void gather(Bounds& b) { indexed(b, 1); }
void scatter(Bounds& b) { indexed(b, 0); }

void densify(Bounds& b) {
  const auto* p = b.parameters<UlnaDensify>(b.step.operands);
  if (!p || !b.require(b.step.operands >= 2) || !b.between(p->depth, 0, ULNA_MAX_SPARSE_LEVELS)) return;
  const Reach whole = b.dense(0);
  Reach written = Reach::bytes(b.element(0));
  int next = 2;
  for (int64_t i = 0, places = 1; i < p->depth; i++) {
    const UlnaSparseLevel& level = p->levels[i];
    written = written.times(level.size, level.stride);
    // Bounds the time too: no place is visited twice.
    if (!b.require(written.valid && (places *= level.size) <= b.step.channels)) return;
    if (!level.segments) continue;
    if (!b.require(next + 2 <= b.step.operands)) return;
    b.touch_fixed(next, kInt32, elements(b, next, level.segments));
    b.touch_fixed(next + 1, kInt32, elements(b, next + 1, level.indices));
    next += 2;
  }
  b.require(written.low >= 0 && written.high <= whole.high);
  b.touch_fixed(0, kAnyType, whole);
  b.touch_fixed(1, type_bit(b.type(0)), elements(b, 1, p->stored));
}

void unpack_int4(Bounds& b) {
  const auto* p = b.parameters<UlnaUnpackInt4>(4);
  if (!p) return;
  b.touch(0, b.present(2) ? kFloat : kByte, b.dense(0));
  b.touch(1, kByte, b.dense(1, (b.step.channels + 1) / 2).times(p->limit, p->bytes_stride));
  if (b.present(2)) b.touch(2, kFloat | kHalf, Reach::bytes(b.element(2)).times(p->limit, p->scale_stride));
  if (b.present(3)) b.touch(3, kInt32, Reach::bytes(4));
}

void arg_extreme(Bounds& b) {
  const auto* p = b.parameters<UlnaArgExtreme>(2);
  if (!p) return;
  b.touch(0, kInt32 | kInt64, p->taps.height ? b.dense(0) : elements(b, 0, 1));
  b.touch(1, kFloat | kInt32 | kByte, p->taps.height ? b.dense(1).over(p->taps) : b.dense(1));
}

void top_k(Bounds& b) {
  const auto* p = b.parameters<UlnaTopK>(3);
  if (!p || !b.between(p->count, 1, b.step.channels)) return;
  b.touch(0, kInt32, b.dense(0, p->count));
  b.touch(1, kAnyType & ~kHalf, b.dense(1));
  b.touch(2, type_bit(b.type(1)), b.dense(2, p->count));
  b.writes(2);
}

void cumsum(Bounds& b) {
  const auto* p = b.parameters<UlnaCumsum>(2);
  if (!p) return;
  b.touch(0, kFloat | kInt32 | kInt64, b.dense(0).times(p->length, p->output_stride));
  b.touch(1, type_bit(b.type(0)), b.dense(1).times(p->length, p->input_stride));
}

void detect(Bounds& b) {
  const auto* p = b.parameters<UlnaDetect>(8);
  if (!p || !b.between(p->detections, 1, INT32_MAX) || !b.between(p->classes_per_detection, 1, INT32_MAX) ||
      !b.between(p->per_class, 0, p->detections) || !b.between(p->classes, 1, INT32_MAX)) {
    return;
  }
  const int64_t boxes = b.step.channels, slots = p->detections * p->classes_per_detection;
  b.touch_fixed(0, kFloat, Reach::bytes(16).times(slots, 16));
  b.touch_fixed(1, kFloat, elements(b, 1, slots));
  b.touch_fixed(2, kFloat, elements(b, 2, slots));
  b.touch_fixed(3, kFloat, elements(b, 3, 1));
  b.touch_fixed(4, kFloat, elements(b, 4, 2 * boxes + 4 * p->detections));
  for (int written = 1; written <= 4; written++) b.writes(written);
  b.touch_fixed(5, kFloat, Reach::bytes(16).times(boxes, p->encoding_stride));
  b.touch_fixed(6, kFloat, Reach::bytes(16).times(boxes, 16));
  b.touch_fixed(7, kFloat | type_bit(ULNA_TYPE_UINT8), elements(b, 7, p->classes).times(boxes, p->score_stride));
}

}  // namespace ulna::check
