// Feeds the operands of an elementwise step through its chain.
#include "native/kernels/chain.h"

namespace ulna::ULNA_TIER {
namespace {

class Passes {
 public:
  const Heading& heading;
  Frame frame;

  ULNA_INLINE explicit Passes(const Call& call) : heading(*static_cast<const Heading*>(call.chain)) {
#pragma GCC unroll 1
    for (int i = 0; i < heading.temporaries; i++) frame.strips[i] = {reinterpret_cast<char*>(temporaries_[i]), 0};
  }

  ULNA_INLINE UlnaStatus run(size_t count) {
    frame.count = count, frame.status = ULNA_OK;
    heading.start(reinterpret_cast<const char*>(&heading) + kLinkBytes, frame);
    return frame.status;
  }

 private:
  Bytes temporaries_[ULNA_TEMPORARIES][kBlockVectors];
};

// Whole blocks are used where they lie. The last steps back to be whole if it can, or else passes through buffers.
ULNA_INLINE UlnaStatus over_dense(const Call& call, ptrdiff_t total) {
  Passes passes(call);
  const Heading& heading = passes.heading;
  const ptrdiff_t whole = total & -ptrdiff_t{heading.block}, rest = total - whole;
  if (whole) {
#pragma GCC unroll 1
    for (int i = 0; i < heading.operands; i++)
      passes.frame.operand(i) = {call.operands[i].data, heading.element_bytes[i]};
    if (const UlnaStatus status = passes.run(whole); status || !rest) return status;
    if (heading.may_repeat) {
#pragma GCC unroll 1
      for (int i = 0; i < heading.operands; i++)
        passes.frame.operand(i).start += (total - heading.block) * heading.element_bytes[i];
      return passes.run(heading.block);
    }
  }
  // An operand's elements are at most twice as wide as the chain's.
  Bytes buffers[ULNA_MAX_OPERANDS][2 * kBlockVectors];
#pragma GCC unroll 1
  for (int i = 0; i < heading.operands; i++) {
    const ptrdiff_t size = heading.element_bytes[i];
    char* const buffer = reinterpret_cast<char*>(buffers[i]);
    passes.frame.operand(i) = {buffer, size};
    const char* const from = call.operands[i].data + whole * size;
    const ptrdiff_t filled = i == 0 ? 0 : (heading.needs_zeros ? heading.block : rest) * size;
#pragma GCC unroll 1
    for (ptrdiff_t at = 0; at < filled; at += kVectorBytes) {
      store(buffer + at, at < rest * size ? load_first<Bytes>(from + at, rest * size - at) : Bytes{});
    }
  }
  const UlnaStatus status = passes.run(rest);
  const ptrdiff_t size = heading.element_bytes[0];
  char* const to = call.operands[0].data + whole * size;
#pragma GCC unroll 1
  for (ptrdiff_t at = 0; at < rest * size; at += kVectorBytes)
    store_first(to + at, buffers[0][at / kVectorBytes], rest * size - at);
  return status;
}

__attribute__((noinline)) UlnaStatus over_strips(const Call& call, ptrdiff_t total) {
  Passes passes(call);
  Line lines[ULNA_MAX_OPERANDS];
  const int operands = passes.heading.operands;
  const ptrdiff_t block = passes.heading.block;
  int widest = 1;
  for (int i = 0; i < operands; i++) widest = max<int>(widest, passes.heading.element_bytes[i]);
  const ptrdiff_t most = kStripBytes >> __builtin_ctz(widest);
  for (int i = 0; i < operands; i++) lines[i].open(call, i, most, block);
  for (ptrdiff_t left = total, count; left; left -= count) {
    count = left;
    for (int i = 0; i < operands; i++) count = min(count, lines[i].reach(most));
    count = count >= block ? count & -block : min(left, block);
    for (int i = 1; i < operands; i++) passes.frame.operand(i) = lines[i].read(count, block);
    const UlnaStatus status = lines[0].write(count, block, [&](Strip strip) ULNA_LAMBDA {
      passes.frame.operand(0) = strip;
      return passes.run(count);
    });
    if (status) return status;
  }
  return ULNA_OK;
}

}  // namespace

UlnaStatus elementwise(const Call& call) {
  const ptrdiff_t total = call.rows * call.columns * call.channels;
  return static_cast<const Heading*>(call.chain)->dense ? over_dense(call, total) : over_strips(call, total);
}

}  // namespace ulna::ULNA_TIER
