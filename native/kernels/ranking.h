// A binary heap in memory of any alignment, for kernels that rank elements.
#pragma once
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

// The item at the top is one that `above` puts above all others.
template <class Item, class Above>
struct Heap {
  char* items;
  ptrdiff_t size;
  Above above;

  ULNA_INLINE Item at(ptrdiff_t place) const { return load<Item>(items + place * sizeof(Item)); }
  ULNA_INLINE void set(ptrdiff_t place, Item item) const { store(items + place * sizeof(Item), item); }

  // Puts `item` in the stead of the one at `place`.
  void sink(ptrdiff_t place, Item item) const {
    for (ptrdiff_t child; (child = 2 * place + 1) < size; place = child) {
      child += child + 1 < size && above(at(child + 1), at(child));
      if (!above(at(child), item)) break;
      set(place, at(child));
    }
    set(place, item);
  }

  void arrange() const {
    for (ptrdiff_t place = size / 2; place-- > 0;) sink(place, at(place));
  }

  Item pop() {
    const Item top = at(0);
    sink(0, at(--size));
    return top;
  }
};

// Whether any lane of a comparison's result is set.
template <class Mask>
ULNA_INLINE bool any(Mask mask) {
  return fold(as<Vector<uint64_t, sizeof(Mask) / 8>>(mask), [](auto a, auto b) ULNA_LAMBDA { return a | b; });
}

// The greatest of a run of elements, or the least. NaNs are passed over, unless the first element is one.
template <class T, bool kLeast = false>
ULNA_INLINE T extreme_of(const char* from, ptrdiff_t length) {
  const auto better = [](auto best, auto x) ULNA_LAMBDA { return (kLeast ? x < best : x > best) ? x : best; };
  const auto in_steps_of = [&](auto width) ULNA_LAMBDA {
    using V = Vector<T, width>;
    // The last vector overlaps the one before, which does no harm to an extreme.
    V best = better(splat<V>(load<T>(from)), load<V>(from + (length - width) * sizeof(T)));
    for (ptrdiff_t i = 0; i + width < length; i += width) best = better(best, load<V>(from + i * sizeof(T)));
    return fold(best, better);
  };
  if (length * sizeof(T) >= kVectorBytes) return in_steps_of(Index<kVectorBytes / sizeof(T)>{});
  if (length * sizeof(T) >= 16) return in_steps_of(Index<16 / sizeof(T)>{});
  T best = load<T>(from);
  for (ptrdiff_t i = 1; i < length; i++) best = better(best, load<T>(from + i * sizeof(T)));
  return best;
}

}  // namespace ulna::ULNA_TIER
