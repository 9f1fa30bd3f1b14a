// For telling contents apart, not for resisting forgery. Each round is a bijection, so no single word's change is lost.
#include <string.h>

#include "native/kernels/call.h"

uint64_t ulna_hash(const void* data, size_t size, uint64_t seed) {
  const char* bytes = static_cast<const char*>(data);
  const auto absorb = [&](uint64_t word) {
    seed = (seed ^ word) * 0x9e3779b97f4a7c15u;
    seed ^= seed >> 29;
  };
  const auto absorb_words = [&](const char* words, size_t count) {
    for (uint64_t word; count--; words += sizeof word) memcpy(&word, words, sizeof word), absorb(word);
  };
  absorb(~uint64_t{size});

  // Weights go through many short lanes at once, since Arm cores multiply those far quicker than 64-bit words.
  using Lanes = uint32_t __attribute__((vector_size(16)));
  constexpr int kVectors = 8;
  if (size >= 4 * kVectors * sizeof(Lanes)) {
    Lanes lanes[kVectors] = {};
    for (; size >= sizeof lanes; size -= sizeof lanes) {
#pragma GCC unroll kVectors
      for (int i = 0; i < kVectors; i++, bytes += sizeof(Lanes)) {
        Lanes words;
        memcpy(&words, bytes, sizeof words);
        words += lanes[i];
        words = (words ^ words >> 16) * 0x9e3779b1u;
        lanes[i] = words ^ words >> 15;
      }
    }
    absorb_words(reinterpret_cast<const char*>(lanes), sizeof lanes / 8);
  }
  absorb_words(bytes, size / 8);
  uint64_t rest = 0;
  for (size_t i = size - size % 8; i < size; i++) rest = rest << 8 | static_cast<uint8_t>(bytes[i]);
  absorb(rest), absorb(0);
  return seed;
}
