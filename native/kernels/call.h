// What the executor hands to a kernel. Kernels hold no state and allocate nothing.
#pragma once
#include <stddef.h>
#include <stdint.h>

extern "C" {
#include "schemas/program.h"
#pragma GCC visibility push(default)
#include "schemas/runtime.h"
#pragma GCC visibility pop
}

namespace ulna {

inline constexpr int kTypeBytes[ULNA_TYPE_COUNT] = {4, 2, 8, 4, 2, 1, 1};

// `data` is at the call's first row, and null for an operand that is left out.
struct Operand {
  char* data;
  ptrdiff_t row, column, channel;
  UlnaType type;

  __attribute__((always_inline)) char* at(ptrdiff_t y, ptrdiff_t x) const { return data + y * row + x * column; }
};

struct Call {
  const UlnaStep* step;
  const int64_t* parameters;
  const void* chain;  // Of an elementwise step, as the tier's `link_chain` left it.
  ptrdiff_t first_row, rows, columns;
  // Only kernels whose row in the table says so are given a part of the channels.
  ptrdiff_t first_channel, channels;
  const Operand* operands;

  template <class Parameters>
  __attribute__((always_inline)) const Parameters& as() const {
    return *reinterpret_cast<const Parameters*>(parameters);
  }
};

using Kernel = UlnaStatus(const Call&);

// One row for each kernel: its enumerator, its function (the checker has one of the same name), and whether a call may
// cover a part of the channels.
#define ULNA_KERNELS(ROW)                      \
  ROW(CONVOLVE, convolve, true)                \
  ROW(DEPTHWISE, depthwise, false)             \
  ROW(PACK, pack, false)                       \
  ROW(WINDOW_SUMS, window_sums, false)         \
  ROW(QUANTIZE_ROWS, quantize_rows, false)     \
  ROW(WINOGRAD_INPUT, winograd_input, false)   \
  ROW(WINOGRAD_OUTPUT, winograd_output, false) \
  ROW(ELEMENTWISE, elementwise, false)         \
  ROW(LOOKUP, lookup, false)                   \
  ROW(POOL, pool, false)                       \
  ROW(REDUCE, reduce, false)                   \
  ROW(SOFTMAX, softmax, false)                 \
  ROW(NORMALIZE, normalize, false)             \
  ROW(INTERPOLATE, interpolate, false)         \
  ROW(COPY, copy, false)                       \
  ROW(BORDER, border, false)                   \
  ROW(GATHER, gather, false)                   \
  ROW(SCATTER, scatter, false)                 \
  ROW(DENSIFY, densify, false)                 \
  ROW(UNPACK_INT4, unpack_int4, false)         \
  ROW(ARG_EXTREME, arg_extreme, false)         \
  ROW(TOP_K, top_k, false)                     \
  ROW(CUMSUM, cumsum, false)                   \
  ROW(DETECT, detect, false)                   \
  ROW(INTEGER_CELL, integer_cell, false)       \
  ROW(RESCALE_SUMS, rescale_sums, false)       \
  ROW(MULTIPLY_UNPACKED, multiply_unpacked, true)

// The interleaved rows of an integer depthwise window must fit the kernel's stack.
inline constexpr int kMaxDepthwiseTaps = 8, kMaxDepthwiseSpan = 40;

// Turns an elementwise step's instructions into functions, once for all its calls. False if the tier cannot run them.
using LinkChain = bool(const UlnaStep& step, const UlnaOperand* operands, const int64_t* parameters, void* chain);

inline constexpr size_t kLinkBytes = 32;
// A link for each instruction, one for each end, and a heading.
constexpr size_t chain_bytes(const UlnaStep& step) {
  return step.kernel == ULNA_KERNEL_ELEMENTWISE ? (step.parameters / 3 + 3) * kLinkBytes : 0;
}

struct Tier {
  int lanes;
  bool has_masks;
  bool has[ULNA_ARITHMETIC_COUNT];
  Kernel* kernels[ULNA_KERNEL_COUNT];
  LinkChain* link_chain;
};

}  // namespace ulna
