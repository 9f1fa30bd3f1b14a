// Owners of memory, for code that has no C++ runtime. An allocation that fails is a false result.
#pragma once
#include <stddef.h>
#include <stdlib.h>

namespace ulna {

// Zeroed elements of a type for which that is a valid state.
template <class T>
class Array {
 public:
  Array() = default;
  Array(const Array&) = delete;
  ~Array() { free(items_); }

  bool allocate(size_t count) {
    free(items_);
    items_ = static_cast<T*>(calloc(count + 1, sizeof(T)));
    return items_;
  }
  T* data() const { return items_; }
  T& operator[](size_t i) const { return items_[i]; }

 private:
  T* items_ = nullptr;
};

// Zeroed, page-aligned memory that is in place before its first use, on huge pages where it is large enough.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  ~Pages();

  // Keeps the present pages if they suffice, or if new ones cannot be had.
  bool reserve(size_t size);
  char* data() const { return data_; }

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

template <class T>
T* create() {
  return static_cast<T*>(calloc(1, sizeof(T)));
}

template <class T>
void destroy(T* object) {
  if (object) object->~T();
  free(object);
}

inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace ulna
