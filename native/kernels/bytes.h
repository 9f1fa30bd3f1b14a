// Moving runs of bytes, for the kernels that copy elements without looking at them. A damaged program may make
// the runs overlap, so nothing here is a memcpy.
#pragma once
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

// From here on the C library is faster, since it can write a cache line without reading it first.
inline constexpr ptrdiff_t kLibraryRunBytes = 4096;

// Calls body(Tag<T>) with the unsigned integer of a size.
template <class Body>
ULNA_INLINE void with_element_size(ptrdiff_t size, Body&& body) {
  if (size == 1) return body(Tag<uint8_t>{});
  if (size == 2) return body(Tag<uint16_t>{});
  if (size == 4) return body(Tag<uint32_t>{});
  body(Tag<uint64_t>{});
}

template <class T>
ULNA_INLINE Bytes repeated(T element) {
  return as<Bytes>(splat<Vector<T, kVectorBytes / sizeof(T)>>(element));
}

// Writes vector_at(offset) all along a run of at least one vector. The last vector overlaps the one before.
template <class VectorAt>
ULNA_INLINE void write_run(char* to, ptrdiff_t size, VectorAt&& vector_at) {
  const ptrdiff_t last = size - kVectorBytes;
  const Bytes tail = vector_at(last);
  ptrdiff_t i = 0;
#pragma GCC unroll 1
  for (; i + 3 * kVectorBytes < last; i += 4 * kVectorBytes) {
    Bytes four[4];
    unroll<4>([&](auto j) ULNA_LAMBDA { four[j] = vector_at(i + j * kVectorBytes); });
    unroll<4>([&](auto j) ULNA_LAMBDA { store(to + i + j * kVectorBytes, four[j]); });
  }
  unroll<3>([&](auto j) ULNA_LAMBDA {
    if (i + j * kVectorBytes < last) store(to + i + j * kVectorBytes, vector_at(i + j * kVectorBytes));
  });
  store(to + last, tail);
}

ULNA_INLINE void copy_run(char* to, const char* from, ptrdiff_t size) {
  if (size < kVectorBytes) return store_first(to, load_first<Bytes>(from, size), size);
  write_run(to, size, [=](ptrdiff_t i) ULNA_LAMBDA { return load<Bytes>(from + i); });
}

// `size` is a whole number of the pattern's elements.
ULNA_INLINE void fill_run(char* to, Bytes pattern, ptrdiff_t size) {
  if (size < kVectorBytes) return store_first(to, pattern, size);
  write_run(to, size, [=](ptrdiff_t) ULNA_LAMBDA { return pattern; });
}

// Calls body(copy), where copy(to, from) moves `size` bytes. Short runs are moved without a branch.
template <int kPiece = 1, class Body>
ULNA_INLINE auto with_copier(ptrdiff_t size, Body&& body) {
  if constexpr (kPiece <= 2 * kVectorBytes) {
    if (size >= 2 * kPiece) return with_copier<2 * kPiece>(size, body);
    if (kPiece == 1 || size == kPiece) {
      return body([](char* to, const char* from) ULNA_LAMBDA { __builtin_memmove(to, from, kPiece); });
    }
    return body([rest = size - kPiece](char* to, const char* from) ULNA_LAMBDA {
      __builtin_memmove(to, from, kPiece), __builtin_memmove(to + rest, from + rest, kPiece);
    });
  } else {
    if (size >= kLibraryRunBytes)
      return body([size](char* to, const char* from) { __builtin_memmove(to, from, size); });
    return body([size](char* to, const char* from) ULNA_LAMBDA { copy_run(to, from, size); });
  }
}

}  // namespace ulna::ULNA_TIER
