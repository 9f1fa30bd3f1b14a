// The links of an elementwise chain. Each takes a block of eight vectors in its argument registers, works on them and
// jumps to the next link, so a chain makes one pass over memory. One loop around a switch would do the same, but
// compilers then keep the block on the stack.
#pragma once
#include "native/isa/conversions.h"
#include "native/isa/math.h"
#include "native/kernels/chain.h"

namespace ulna::ULNA_TIER {

// T is what the chain computes in.
template <class T>
struct Link {
  static constexpr int kWidth = kVectorBytes / sizeof(T), kVectors = kBlockVectors, kBlock = kVectors * kWidth;
  static constexpr bool kSingle = kSame<T, float>;
  using V = Vector<T, kWidth>;
  using Block = V[kVectors];
  // The block starts at element `i` of the frame's strips.
  // What it returns means nothing. Were it no vector, x86 would clear the registers' upper halves after every block.
  using Run = V(const Link*, Frame&, size_t i, V, V, V, V, V, V, V, V);

  Run* run;
  // Places, or negative for none.
  int16_t first, second;
  T a, b;

  ULNA_INLINE V take(Frame& frame, size_t i, const Block& x) const {
    return run(this, frame, i, x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]);
  }

  // The link that does kWork(link, frame, i, block).
  template <auto kWork>
  static V doing(const Link* link, Frame& frame, size_t i, V x0, V x1, V x2, V x3, V x4, V x5, V x6, V x7) {
    Block x = {x0, x1, x2, x3, x4, x5, x6, x7};
    kWork(*link, frame, i, x);
    return link[1].take(frame, i, x);
  }

  template <class Body>
  static ULNA_INLINE void each(Block& x, Body&& body) {
    unroll<kVectors>([&](auto v) ULNA_LAMBDA { x[v] = body(v); });
  }

  // Bytes that become floats are counted from `zero`.
  template <class Stored>
  static ULNA_INLINE void read(Block& x, const char* from, T zero = 0) {
    if constexpr (kSingle && sizeof(Stored) == 1) {
      unroll<2>([&](auto half)
                    ULNA_LAMBDA { bytes_to_floats<Stored>(from + half * kVectorBytes, zero, x + 4 * half); });
    } else if constexpr (kSame<Stored, Half>) {
      unroll<kVectors>([&](auto v) ULNA_LAMBDA {
        x[v] = __builtin_convertvector(slice<0, kWidth>(load_as<float, Half>(from + 2 * v * kWidth, kWidth)), V);
      });
    } else {
      using Wide = decltype(Stored{} + Stored{});
      each(x, [&](int v) ULNA_LAMBDA {
        const auto stored = load<Vector<Stored, kWidth>>(from + v * kWidth * sizeof(Stored));
        if constexpr (kSame<Stored, T>) {
          return stored;
        } else {
          return __builtin_convertvector(__builtin_convertvector(stored, Vector<Wide, kWidth>), V);
        }
      });
    }
  }

  template <class Stored>
  static ULNA_INLINE void write(char* to, const Block& x) {
    if constexpr (kSingle && sizeof(Stored) == 1) {
      unroll<2>([&](auto half) ULNA_LAMBDA {
        const auto part = [&](int v) ULNA_LAMBDA { return round_for_narrowing(x[4 * half + v]); };
        store(to + half * kVectorBytes, narrow(Tag<Stored>{}, part(0), part(1), part(2), part(3)));
      });
    } else {
      unroll<kVectors>([&](auto v) ULNA_LAMBDA { store(to + v * kWidth * sizeof(Stored), stored_form<Stored>(x[v])); });
    }
  }

  template <class Stored>
  static ULNA_INLINE auto stored_form(V x) {
    if constexpr (kSame<Stored, Half>) {
      return to_half(x);
    } else if constexpr (kSingle && kSame<Stored, int16_t>) {
      return __builtin_convertvector(round_to_int(clamp(x, floats(-32768), floats(32767))), Vector<Stored>);
    } else {
      return __builtin_convertvector(x, Vector<Stored, kWidth>);
    }
  }

  // The first link, which sends each block of a strip down the chain. It may multiply by `a` too. A mere conversion
  // names its only other link, whose work then joins the loop.
  template <class Stored, bool kScales = false, Run* kLast = nullptr>
  __attribute__((flatten)) static void start(const void* links, Frame& frame) {
    const Link* const given = static_cast<const Link*>(links);
    const Link copies[] = {given[0], given[1]}, *const link = kLast != nullptr ? copies : given;
    const char* from = frame.at(link->first, 0);
    const ptrdiff_t advance = frame.at(link->first, kBlock) - from;
    for (size_t i = 0, count = frame.count; i < count; i += kBlock, from += advance) {
      Block x;
      read<Stored>(x, from, link->b);
      if constexpr (kScales) each(x, [&, scale = splat<V>(link->a)](int v) ULNA_LAMBDA { return x[v] * scale; });
      (kLast != nullptr ? kLast : link[1].run)(link + 1, frame, i, x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]);
    }
  }

  template <class Stored>
  static V end(const Link*, Frame& frame, size_t i, V x0, V x1, V x2, V x3, V x4, V x5, V x6, V x7) {
    write<Stored>(frame.operand(0).start + i * sizeof(Stored), {x0, x1, x2, x3, x4, x5, x6, x7});
    return x0;
  }

  // Narrowing leaves pipes idle, in which x * a + b comes nearly free.
  template <class Byte>
  static V scaled_end(const Link* link, Frame& frame, size_t i, V x0, V x1, V x2, V x3, V x4, V x5, V x6, V x7) {
    Block x = {x0, x1, x2, x3, x4, x5, x6, x7};
    each(x, [&, a = splat<V>(link->a), b = splat<V>(link->b)](int v) ULNA_LAMBDA { return multiply_add(x[v], a, b); });
    write<Byte>(frame.operand(0).start + i, x);
    return x0;
  }

  template <class Stored>
  static ULNA_INLINE void load_block(const Link& link, const Frame& frame, size_t i, Block& x) {
    read<Stored>(x, frame.at(link.first, i), link.b);
  }

  static ULNA_INLINE void save(const Link& link, const Frame& frame, size_t, Block& x) {
    write<T>(frame.at(link.first, 0), x);
  }

  template <auto kFunction>
  static ULNA_INLINE void unary(const Link&, const Frame&, size_t, Block& x) {
    each(x, [&](int v) ULNA_LAMBDA { return kFunction(x[v]); });
  }

  template <class Function>
  static ULNA_INLINE void in_several(Block& x, Function&& function) {
    unroll<kVectors / kSeveral>([&](auto group) ULNA_LAMBDA {
      Several some;
      unroll<kSeveral>([&](auto v) ULNA_LAMBDA { some.parts[v] = x[group * kSeveral + v]; });
      some = function(some);
      unroll<kSeveral>([&](auto v) ULNA_LAMBDA { x[group * kSeveral + v] = some.parts[v]; });
    });
  }

  template <auto kFunction>
  static ULNA_INLINE void long_unary(const Link&, const Frame&, size_t, Block& x) {
    in_several(x, [](Several some) ULNA_LAMBDA { return kFunction(some); });
  }

  template <auto kFunction>
  static ULNA_INLINE void with_numbers(const Link& link, const Frame&, size_t, Block& x) {
    each(x, [&, a = splat<V>(link.a), b = splat<V>(link.b)](int v) ULNA_LAMBDA { return kFunction(x[v], a, b); });
  }

  template <auto kFunction>
  static ULNA_INLINE void with_number(const Link& link, const Frame&, size_t, Block& x) {
    each(x, [&, b = splat<V>(link.b)](int v) ULNA_LAMBDA { return kFunction(x[v], b); });
  }

  template <auto kFunction, class Stored = T>
  static ULNA_INLINE void with_block(const Link& link, const Frame& frame, size_t i, Block& x) {
    Block other;
    read<Stored>(other, frame.at(link.first, i), link.b);
    each(x, [&](int v) ULNA_LAMBDA { return kFunction(x[v], other[v]); });
  }

  template <class Stored>
  static ULNA_INLINE void add_scaled(const Link& link, const Frame& frame, size_t i, Block& x) {
    Block other;
    read<Stored>(other, frame.at(link.first, i));
    each(x, [&, scale = splat<V>(link.b)](int v) ULNA_LAMBDA { return multiply_add(other[v], scale, x[v]); });
  }

  static ULNA_INLINE void select(const Link& link, const Frame& frame, size_t i, Block& x) {
    Block if_true, if_false;
    read<T>(if_true, frame.at(link.first, i)), read<T>(if_false, frame.at(link.second, i));
    each(x, [&](int v) ULNA_LAMBDA { return x[v] != 0 ? if_true[v] : if_false[v]; });
  }

  template <bool kCosine>
  static ULNA_INLINE V any_sine(V x) {
    return magnitude(x) < kNearAngle ? near_sine<kCosine>(x) : far_sine(x, kCosine);
  }

  // A result must not depend on its neighbours, which threads change. Large angles have a link of their own, whose
  // spills stay out of this one.
  template <bool kCosine>
  static V sine(const Link* link, Frame& frame, size_t i, V x0, V x1, V x2, V x3, V x4, V x5, V x6, V x7) {
    Block x = {x0, x1, x2, x3, x4, x5, x6, x7};
    Ints largest = {};
    unroll<kVectors>([&](auto v) ULNA_LAMBDA { largest = max(largest, as<Ints>(magnitude(x[v]))); });
    if (fold(largest, kMax) >= as<int32_t>(kNearAngle)) [[unlikely]] {
      return opaque(doing<unary<any_sine<kCosine>>>)(link, frame, i, x0, x1, x2, x3, x4, x5, x6, x7);
    }
    in_several(x, [](Several some) ULNA_LAMBDA { return near_sine<kCosine>(some); });
    return link[1].take(frame, i, x);
  }

  static T integer_operation(int operation, T a, T b) {
    if (operation == ULNA_OP_POW) {
      uint64_t result = 1;
      for (uint64_t base = a; b > 0; b /= 2, base *= base) result *= b % 2 ? base : 1;
      return static_cast<T>(result);
    }
    // Dividing the most negative number by -1 would trap.
    if (b == -1) return operation == ULNA_OP_FLOOR_MOD ? 0 : static_cast<T>(0 - static_cast<uint64_t>(a));
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    if (operation == ULNA_OP_FLOOR_MOD) return a % b + (rounded_up ? b : 0);
    return a / b - (operation == ULNA_OP_FLOOR_DIV && rounded_up);
  }

  // No tier has vector instructions for these. The link's `a` is the operation.
  static V one_by_one(const Link* link, Frame& frame, size_t i, V x0, V x1, V x2, V x3, V x4, V x5, V x6, V x7) {
    Block x = {x0, x1, x2, x3, x4, x5, x6, x7};
    char* const elements = reinterpret_cast<char*>(x);
    for (size_t at = 0; at < min<size_t>(kBlock, frame.count - i) * sizeof(T); at += sizeof(T)) {
      const T other = link->first >= 0 ? load<T>(frame.at(link->first, i) + at) : link->b;
      if (link->a != ULNA_OP_POW && other == 0) return frame.status = ULNA_DIVISION_BY_ZERO, x0;
      store(elements + at, integer_operation(static_cast<int>(link->a), load<T>(elements + at), other));
    }
    return link[1].take(frame, i, x);
  }
};

}  // namespace ulna::ULNA_TIER
