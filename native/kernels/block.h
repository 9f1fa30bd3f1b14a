// How the elementwise kernel moves a block of vectors between registers and operands of any type and stride.
#pragma once
#include "native/isa/math.h"
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

// A block's vectors follow each other along the channels or, where those are few, along the columns.
struct Place {
  ptrdiff_t y, x, channel;
  bool along_columns;
  // Whether the block has all its vectors, and they all their lanes.
  bool is_whole;
  ptrdiff_t vectors, count, last_count;

  ULNA_INLINE char* start(const Operand& operand) const { return operand.at(y, x) + channel * operand.channel; }
  ULNA_INLINE ptrdiff_t step(const Operand& operand) const {
    return along_columns ? operand.column : count * operand.channel;
  }
  ULNA_INLINE ptrdiff_t elements(ptrdiff_t vector) const { return vector + 1 == vectors ? last_count : count; }
};

// T is what the chain computes in. A chain of bytes fills whole vectors with them, and has only operands of bytes.
template <class T, int kVectors>
struct Blocks {
  static constexpr bool kFloat = kSame<T, float>, kBytes = sizeof(T) == 1;
  static constexpr int kWidth = kBytes ? kVectorBytes : kLanes;
  using V = Vector<T, kWidth>;
  using Block = V[kVectors];

  template <class Body>
  static ULNA_INLINE void with_stored_type(UlnaType type, Body&& body) {
    if constexpr (kBytes) {
      body(Tag<T>{});
    } else {
      with_type(type, body);
    }
  }

  template <class Stored>
  static ULNA_INLINE V read(const void* from, size_t count = kWidth) {
    if constexpr (kBytes) {
      return load_first<V>(from, count);
    } else {
      return load_as<T, Stored>(from, count);
    }
  }

  template <class Stored>
  static ULNA_INLINE auto stored_form(V x) {
    if constexpr (kFloat && sizeof(Stored) < 4) {
      constexpr float kLow = kSame<Stored, uint8_t> ? 0 : -(1 << (8 * sizeof(Stored) - 1));
      const Floats bounded = clamp(x, floats(kLow), floats(kLow + (1 << 8 * sizeof(Stored)) - 1));
      return __builtin_convertvector(round_to_int(bounded), Vector<Stored>);
    } else {
      return __builtin_convertvector(x, Vector<Stored, kWidth>);
    }
  }

  // Calls body(vector, address, elements) for the vectors that exist.
  template <class Body>
  static ULNA_INLINE void each_vector(const Place& place, const Operand& operand, Body&& body) {
    char* at = place.start(operand);
    const ptrdiff_t step = place.step(operand), last = place.vectors - 1;
    ptrdiff_t i = 0;
    for (; i < last && place.count == kWidth; i++, at += step) body(i, at, ptrdiff_t{kWidth});
    for (; i <= last; i++, at += step) body(i, at, place.elements(i));
  }

  // Edges and odd strides go through memory, out of line, which keeps the common case short.
  static __attribute__((noinline)) void load_any(V* to, const Place place, const Operand& operand) {
    unroll<kVectors>([&](auto i) ULNA_LAMBDA { to[i] = V{}; });
    with_stored_type(operand.type, [&](auto tag) ULNA_LAMBDA {
      using Stored = typename decltype(tag)::Type;
      const ptrdiff_t stride = operand.channel;
      if (stride == sizeof(Stored)) {
        return each_vector(place, operand, [&](ptrdiff_t i, const char* from, ptrdiff_t count) ULNA_LAMBDA {
          to[i] = read<Stored>(from, count);
        });
      }
      const char* from = place.start(operand);
      for (ptrdiff_t i = 0; i < place.vectors; i++, from += place.step(operand)) {
        Stored gathered[kWidth] = {};
        for (ptrdiff_t lane = 0; stride && lane < place.elements(i); lane++) {
          gathered[lane] = load<Stored>(from + lane * stride);
        }
        to[i] = stride ? read<Stored>(gathered) : splat<V>(read<Stored>(from, 1)[0]);
      }
    });
  }

  static __attribute__((noinline)) void store_any(const V* from, const Place place, const Operand& operand) {
    with_stored_type(operand.type, [&](auto tag) ULNA_LAMBDA {
      using Stored = typename decltype(tag)::Type;
      if constexpr (!kSame<Stored, Half>) {
        const ptrdiff_t stride = operand.channel;
        each_vector(place, operand, [&](ptrdiff_t i, char* to, ptrdiff_t count) ULNA_LAMBDA {
          const auto stored = stored_form<Stored>(from[i]);
          if (stride == sizeof(Stored)) return store_first(to, stored, count * sizeof(Stored));
          for (ptrdiff_t lane = 0; lane < count; lane++) store<Stored>(to + lane * stride, stored[lane]);
        });
      }
    });
  }

  static ULNA_INLINE void load_block(Block& x, Block& spare, const Place& place, const Operand& operand) {
    const char* from = place.start(operand);
    const ptrdiff_t step = place.step(operand);
    if (place.is_whole && operand.channel == kTypeBytes[operand.type]) {
      return with_stored_type(operand.type, [&](auto tag) ULNA_LAMBDA {
        unroll<kVectors>([&](auto i) ULNA_LAMBDA { x[i] = read<typename decltype(tag)::Type>(from), from += step; });
      });
    }
    constexpr UlnaType kOwn = kFloat ? ULNA_TYPE_FLOAT32 : sizeof(T) == 4 ? ULNA_TYPE_INT32 : ULNA_TYPE_INT64;
    if (operand.channel == 0 && (kBytes || operand.type == kOwn) && (step == 0 || place.vectors == kVectors)) {
      return unroll<kVectors>([&](auto i) ULNA_LAMBDA { x[i] = splat<V>(load<T>(from)), from += step; });
    }
    load_any(spare, place, operand);
    unroll<kVectors>([&](auto i) ULNA_LAMBDA { x[i] = spare[i]; });
  }

  static ULNA_INLINE void store_block(Block& x, Block& spare, const Place& place, const Operand& operand) {
    if (!place.is_whole || operand.channel != kTypeBytes[operand.type]) {
      unroll<kVectors>([&](auto i) ULNA_LAMBDA { spare[i] = x[i]; });
      return store_any(spare, place, operand);
    }
    char* to = place.start(operand);
    const ptrdiff_t step = place.step(operand);
    with_stored_type(operand.type, [&](auto tag) ULNA_LAMBDA {
      using Stored = typename decltype(tag)::Type;
      if constexpr (kFloat && sizeof(Stored) == 1) {
        unroll<kVectors / 4>([&](auto group) ULNA_LAMBDA {
          const auto part = [&](int i) ULNA_LAMBDA { return round_to_int(min(floats(256), x[4 * group + i])); };
          const Bytes bytes = narrow(tag, part(0), part(1), part(2), part(3));
          if (step == kLanes) return store(to, bytes), void(to += kVectorBytes);
          unroll<4>([&](auto i) ULNA_LAMBDA { store(to, slice<i * kLanes, kLanes>(bytes)), to += step; });
        });
      } else if constexpr (!kSame<Stored, Half>) {
        unroll<kVectors>([&](auto i) ULNA_LAMBDA { store(to, stored_form<Stored>(x[i])), to += step; });
      }
    });
  }
};

}  // namespace ulna::ULNA_TIER
