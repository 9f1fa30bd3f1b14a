// The C interfaces, and the little that the delegate needs in place of the C++ runtime.
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <new>

#pragma GCC visibility push(default)
extern "C" {
#include "schemas/delegate.h"
}
#pragma GCC visibility pop

namespace ulna::delegate {

// A view of indices or sizes.
struct Ints {
  const int32_t* data = nullptr;
  size_t size = 0;

  static Ints Of(const TfLiteIntArray* array) {
    return array ? Ints{array->data, static_cast<size_t>(array->size)} : Ints{};
  }
  const int32_t* begin() const { return data; }
  const int32_t* end() const { return data + size; }
  int32_t operator[](size_t position) const { return data[position]; }
  bool operator==(Ints other) const {
    return size == other.size && (size == 0 || memcmp(data, other.data, size * sizeof(int32_t)) == 0);
  }
  bool Contains(int32_t value) const {
    for (int32_t item : *this) {
      if (item == value) return true;
    }
    return false;
  }
};

// An array on the heap whose allocation may fail.
template <typename T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { Clear(); }

  [[nodiscard]] bool Allocate(size_t size) {
    Clear();
    data_ = static_cast<T*>(calloc(size ? size : 1, sizeof(T)));
    if (!data_) return false;
    for (; size_ < size; ++size_) new (data_ + size_) T();
    return true;
  }
  void Clear() {
    for (T& item : *this) item.~T();
    free(data_);
    data_ = nullptr;
    size_ = 0;
  }
  size_t size() const { return size_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](size_t position) const { return data_[position]; }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
};

// The host's array type, from malloc as the host expects. Null without memory.
inline TfLiteIntArray* NewIntArray(size_t size) {
  auto* array = static_cast<TfLiteIntArray*>(malloc(sizeof(TfLiteIntArray) + size * sizeof(int)));
  if (array) array->size = static_cast<int>(size);
  return array;
}

inline bool IsConstant(const TfLiteTensor& tensor) { return tensor.allocation_type == kTfLiteMmapRo; }

inline const TfLiteTensor* FindTensor(const TfLiteContext* context, int32_t index) {
  return index >= 0 && static_cast<size_t>(index) < context->tensors_size ? &context->tensors[index] : nullptr;
}

inline const TfLiteAffineQuantization* AffineQuantization(const TfLiteTensor& tensor) {
  if (tensor.quantization.type != kTfLiteAffineQuantization) return nullptr;
  return static_cast<const TfLiteAffineQuantization*>(tensor.quantization.params);
}

}  // namespace ulna::delegate
