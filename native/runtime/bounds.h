// The means by which each kernel's check says what the kernel touches.
#pragma once
#include "native/runtime/program.h"

namespace ulna {

constexpr unsigned type_bit(UlnaType type) { return 1u << type; }
inline constexpr unsigned kAnyType = (1u << ULNA_TYPE_COUNT) - 1, kFloat = type_bit(ULNA_TYPE_FLOAT32),
                          kHalf = type_bit(ULNA_TYPE_FLOAT16), kInt32 = type_bit(ULNA_TYPE_INT32),
                          kInt16 = type_bit(ULNA_TYPE_INT16), kInt64 = type_bit(ULNA_TYPE_INT64),
                          kByte = type_bit(ULNA_TYPE_INT8) | type_bit(ULNA_TYPE_UINT8);

// The bytes from `low` up to `high`, counted from where a row starts. Arithmetic that overflows makes it invalid.
struct Reach {
  int64_t low = 0, high = 0;
  bool valid = true;

  static Reach bytes(int64_t size) { return {0, size, size >= 0}; }
  // Repeated `count` times, `stride` apart.
  Reach times(int64_t count, int64_t stride) const;
  Reach over(const UlnaTaps& taps) const {
    return times(taps.height, taps.row_stride).times(taps.width, taps.column_stride);
  }
};

// Collects the verdict on one step. Every operand that is present must be named by one of the `touch` calls.
class Bounds {
 public:
  Bounds(const Code& code, const UlnaStage& stage, const Step& step, bool at_load, Reach* reaches)
      : step(*step.step),
        tier(*code.tier),
        words(step.parameters),
        code_(code),
        stage_(stage),
        operands_(step.operands),
        at_load_(at_load),
        reaches_(reaches) {}

  const UlnaStep& step;
  const Tier& tier;
  const int64_t* const words;

  // The parameters, or null unless they and the operands are as many as the kernel takes.
  template <class Parameters>
  const Parameters* parameters(int operands) {
    return takes(operands, sizeof(Parameters) / sizeof(int64_t)) ? reinterpret_cast<const Parameters*>(words) : nullptr;
  }
  bool takes(int operands, int64_t parameters) {
    return require(step.operands == operands && step.parameters == parameters);
  }
  bool require(bool condition) { return sound_ &= condition; }
  bool between(int64_t value, int64_t least, int64_t most) { return require(value >= least && value <= most); }

  bool splits_channels() const { return stage_.axis == ULNA_BANDS_OF_CHANNELS; }
  bool present(int operand) const { return code_.buffers[operands_[operand].buffer].kind != ULNA_BUFFER_NONE; }
  UlnaType type(int operand) const { return static_cast<UlnaType>(operands_[operand].type); }
  int64_t stride(int operand, int axis) const { return operands_[operand].strides[axis]; }
  int64_t element(int operand) const { return kTypeBytes[type(operand)]; }

  // A pixel's channels: at any stride, or side by side.
  Reach channels(int operand) const;
  Reach dense(int operand, int64_t count);
  Reach dense(int operand) { return dense(operand, step.channels); }

  // `touch` repeats a pixel's reach over columns and rows, `touch_rows` over rows alone, and `touch_fixed` not at all.
  // `limit`, if given, is a reach from the first row that the kernel also keeps within.
  void touch(int operand, unsigned types, Reach pixel, const Reach* limit = nullptr);
  void touch_rows(int operand, unsigned types, Reach row, const Reach* limit = nullptr);
  void touch_fixed(int operand, unsigned types, Reach all);
  // For an operand other than the first that the kernel writes.
  void writes(int operand);

  bool verdict();

 private:
  bool fits_window(const UlnaOperand& operand, Reach row) const;

  const Code& code_;
  const UlnaStage& stage_;
  const UlnaOperand* const operands_;
  const bool at_load_;
  Reach* const reaches_;
  unsigned touched_ = 0;
  bool sound_ = true;
};

// `reaches`, if given, starts empty and is widened to what the step may touch of each operand, counted from its offset.
bool stays_in_bounds(const Code& code, const UlnaStage& stage, const Step& step, bool at_load,
                     Reach* reaches = nullptr);

namespace check {
#define ULNA_DECLARE(NAME, name, splits_channels) void name(Bounds& bounds);
ULNA_KERNELS(ULNA_DECLARE)
#undef ULNA_DECLARE
}  // namespace check

}  // namespace ulna
