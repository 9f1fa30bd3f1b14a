// The kernels of the tier being compiled, and what they share.
#pragma once
#include "native/isa/vector.h"
#include "native/kernels/call.h"

#ifndef ULNA_DOT_DEPTH
#define ULNA_DOT_DEPTH 0
#endif
#ifndef ULNA_HAS_PAIRS
#define ULNA_HAS_PAIRS 0
#endif
#ifndef ULNA_HAS_MASKS
#define ULNA_HAS_MASKS 0
#endif
#ifndef ULNA_HAS_MATRICES
#define ULNA_HAS_MATRICES 0
#endif
#ifndef ULNA_MULTIPLIES_BY_LANE
#define ULNA_MULTIPLIES_BY_LANE 0
#endif
#ifndef ULNA_HAS_HALF_ARITHMETIC
#define ULNA_HAS_HALF_ARITHMETIC 0
#endif
#ifndef ULNA_HAS_HALF_WEIGHTS
#define ULNA_HAS_HALF_WEIGHTS 0
#endif

namespace ulna::ULNA_TIER {

#define ULNA_DECLARE(NAME, name, splits_channels) Kernel name;
ULNA_KERNELS(ULNA_DECLARE)
#undef ULNA_DECLARE
LinkChain link_chain;

// Calls body(Tag<T>) with the C++ type of the elements.
template <class Body>
ULNA_INLINE void with_type(UlnaType type, Body&& body) {
  switch (type) {
    case ULNA_TYPE_FLOAT32:
      return body(Tag<float>{});
    case ULNA_TYPE_FLOAT16:
      return body(Tag<Half>{});
    case ULNA_TYPE_INT64:
      return body(Tag<int64_t>{});
    case ULNA_TYPE_INT32:
      return body(Tag<int32_t>{});
    case ULNA_TYPE_INT16:
      return body(Tag<int16_t>{});
    case ULNA_TYPE_INT8:
      return body(Tag<int8_t>{});
    default:
      return body(Tag<uint8_t>{});
  }
}

template <class Body>
ULNA_INLINE void each_pixel(const Call& call, Body&& body) {
  for (ptrdiff_t y = 0, rows = call.rows, columns = call.columns; y < rows; y++) {
    for (ptrdiff_t x = 0; x < columns; x++) body(y, x);
  }
}

inline constexpr int kPixelsInFlight = 8;

// Calls each pass(i, y, x) in turn for a few pixels, numbered i. One pixel's pass waits for its last, but not for its
// neighbour's, so the processor can overlap them.
template <class... Pass>
ULNA_INLINE void in_passes(const Call& call, Pass&&... passes) {
  ptrdiff_t ys[kPixelsInFlight], xs[kPixelsInFlight], y = 0, x = 0;
  while (y < call.rows) {
    int count = 0;
    for (; count < kPixelsInFlight && y < call.rows; count++) {
      ys[count] = y, xs[count] = x;
      if (++x == call.columns) x = 0, y++;
    }
    const auto run = [&](auto& pass) ULNA_LAMBDA {
      for (int i = 0; i < count; i++) pass(i, ys[i], xs[i]);
    };
    (run(passes), ...);
  }
}

// Calls body(offset) for each tap.
template <class Body>
ULNA_INLINE void each_tap(const UlnaTaps& taps, Body&& body) {
  for (ptrdiff_t y = 0; y < taps.height; y++) {
#pragma GCC unroll 1
    for (ptrdiff_t x = 0; x < taps.width; x++)
      body(static_cast<ptrdiff_t>(y * taps.row_stride + x * taps.column_stride));
  }
}

// The rows, columns and channels of a call whose outputs depend on one element of each input, with the axes joined
// wherever all operands allow it, so that the channels are as long as they can be.
struct Walk {
  ptrdiff_t rows, columns, channels;
  Operand operands[ULNA_MAX_OPERANDS];

  ULNA_INLINE Walk(const Call& call, int count) : rows(call.rows), columns(call.columns), channels(call.channels) {
    for (int i = 0; i < count; i++) operands[i] = call.operands[i];
    for (int round = 0; round < 2; round++) {
      bool joins_rows = true, joins_columns = true;
      for (int i = 0; i < count; i++) {
        joins_rows &= operands[i].row == operands[i].column * columns;
        joins_columns &= operands[i].column == operands[i].channel * channels;
      }
      if (joins_columns || columns == 1 || channels == 1) {
        for (int i = 0; i < count; i++) {
          if (channels == 1) operands[i].channel = operands[i].column;
          operands[i].column = operands[i].row;
        }
        channels *= columns, columns = rows, rows = 1;
      } else if (joins_rows) {
        columns *= rows, rows = 1;
      }
    }
  }
};

}  // namespace ulna::ULNA_TIER
