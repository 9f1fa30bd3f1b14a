// Changes a program's numbers rather than its bytes, so that the tables stay in step and the checks are reached.
#include <stdint.h>
#include <string.h>

#include <random>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

using Random = std::minstd_rand;

// Numbers are zigzag-coded here: twice their value, or odd if negative.
__attribute__((no_sanitize("coverage"))) uint64_t Changed(uint64_t number, uint64_t neighbour, Random& random) {
  switch (random() % 10) {
    case 0:
      return 0;
    case 1:
    case 2:
      return random() % 9 * 2;
    case 3:
      return random() % 70 * 2;
    case 4:
      return random() % 2 ? number + 2 : number - 2;
    case 5:
      return random() % 2 ? number * 2 : number / 4 * 2;
    case 6:
      return number % 2 ? number + 1 : number - 1;
    case 7:
      return (uint64_t{1} << (random() % 2 ? 31 + random() % 3 : random() % 64)) + random() % 5 - 2;
    case 8:
      return ~uint64_t{random() % 4};
    default:
      return neighbour;
  }
}

}  // namespace

extern "C" __attribute__((no_sanitize("coverage"))) size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                                                                   size_t max_size, unsigned seed) {
  Random random(seed);
  if (size == 0 || random() % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const auto read = [&](size_t& begin, size_t& end) {
    for (begin %= size; begin && data[begin - 1] >= 0x80;) begin--;
    uint64_t number = 0;
    for (end = begin; end < size && (end == begin || data[end - 1] >= 0x80); end++) {
      number |= uint64_t{data[end] & 0x7fu} << (7 * (end - begin) % 64);
    }
    return number;
  };
  size_t begin = random(), end;
  for (int changes = 1 + random() % 3; changes--; begin += random() % 24) {
    size_t other = begin + size * 16 + random() % 32 - 16;
    const uint64_t neighbour = read(other, end);
    uint8_t digits[10];
    size_t length = 0;
    for (uint64_t number = Changed(read(begin, end), neighbour, random); number || !length; number >>= 7) {
      digits[length++] = (number & 0x7f) | (number > 0x7f ? 0x80 : 0);
    }
    if (begin + length + size - end > max_size) break;
    memmove(data + begin + length, data + end, size - end);
    memcpy(data + begin, digits, length);
    size = begin + length + size - end;
  }
  return size;
}
