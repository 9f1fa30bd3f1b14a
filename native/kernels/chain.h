// An elementwise chain as `link_chain` leaves it for the kernel.
#pragma once
#include "native/kernels/strips.h"

namespace ulna::ULNA_TIER {

// A chain works on a block of this many vectors at a time.
inline constexpr int kBlockVectors = 8;

// What one pass down a chain works on: `count` elements of each place.
struct Frame {
  size_t count;
  UlnaStatus status;
  Strip strips[ULNA_TEMPORARIES + ULNA_MAX_OPERANDS];

  ULNA_INLINE char* at(int place, size_t i) const { return strips[place].start + i * strips[place].advance; }
  ULNA_INLINE Strip& operand(int position) { return strips[ULNA_TEMPORARIES + position]; }
};

// The links follow, kLinkBytes from its start.
struct Heading {
  void (*start)(const void* links, Frame&);
  uint16_t block;  // Elements.
  uint8_t temporaries, operands;
  bool dense;        // Whether each operand is one run of neighbours.
  bool may_repeat;   // Whether no input lies in the output's buffer, so that an element may be made twice.
  bool needs_zeros;  // Whether a link would take its slow way for whatever fills up the last block.
  uint8_t element_bytes[ULNA_MAX_OPERANDS];
};
static_assert(sizeof(Heading) <= kLinkBytes);

}  // namespace ulna::ULNA_TIER
