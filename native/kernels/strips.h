// Presents an operand of any strides as one line of elements, strip by strip. Long runs are used where they lie. Short
// and strided ones, and the ends of long ones, pass through a buffer, so that whoever reads or writes a strip can do so
// in whole blocks of vectors.
#pragma once
#include "native/kernels/bytes.h"

namespace ulna::ULNA_TIER {

inline constexpr ptrdiff_t kStripBytes = 2048, kLongRunBytes = 1024;

// The block that starts with a strip's element i lies at `start + i * advance`.
struct Strip {
  char* start;
  ptrdiff_t advance;
};

class Line {
 public:
  // `most` is the length of the longest strip that may pass through the buffer.
  ULNA_INLINE void open(const Call& call, int position, ptrdiff_t most, ptrdiff_t block) {
    const Operand& operand = call.operands[position];
    ptrdiff_t rows = call.rows;
    run_ = operand.data, done_ = x_ = period_ = 0, size_ = kTypeBytes[operand.type];
    length_ = call.channels, stride_ = operand.channel, columns_ = call.columns, column_ = operand.column;
    for (int round = 0; round < 2; round++) {
      if (length_ == 1) stride_ = columns_ == 1 ? size_ : column_;
      if (columns_ == 1 || column_ == stride_ * length_) {
        length_ *= columns_, columns_ = rows, column_ = operand.row, rows = 1;
      } else if (operand.row == column_ * columns_) {
        columns_ *= rows, rows = 1;
      }
    }
    wrap_ = operand.row - column_ * columns_;
    const bool is_short = length_ * size_ < kLongRunBytes && columns_ * rows > 1;
    is_fixed_ = false, in_place_ = !is_short && (stride_ == size_ || (position && stride_ == 0));
    if (position && is_short && column_ == 0 && rows == 1) {
      // The same few elements over and over are laid out once.
      // A block is a power of two.
      is_fixed_ = length_ <= block && !(length_ & (length_ - 1));
      move<false>(min(length_ * columns_, is_fixed_ ? block : most + length_));
      period_ = length_, done_ = 0;
    }
  }

  // How long the next strip had better be at most.
  ULNA_INLINE ptrdiff_t reach(ptrdiff_t most) const {
    return is_fixed_ ? PTRDIFF_MAX : in_place_ ? length_ - done_ : most;
  }

  // `count` is a whole number of blocks, or less than one.
  ULNA_INLINE Strip read(ptrdiff_t count, ptrdiff_t block) {
    Strip strip = {buffer_, size_};
    if (is_fixed_) {
      strip.advance = 0;
    } else if (period_) {
      strip.start += done_ * size_;
      done_ = static_cast<uint32_t>(done_ + count) % static_cast<uint32_t>(period_);
    } else if (!take_in_place(strip, count, block)) {
      move<false>(count);
    }
    return strip;
  }

  // Has compute(strip) fill the strip.
  template <class Compute>
  ULNA_INLINE UlnaStatus write(ptrdiff_t count, ptrdiff_t block, Compute&& compute) {
    Strip strip = {buffer_, size_};
    const bool in_place = take_in_place(strip, count, block);
    const UlnaStatus status = compute(strip);
    if (!in_place && !status) move<true>(count);
    return status;
  }

 private:
  ULNA_INLINE bool take_in_place(Strip& strip, ptrdiff_t count, ptrdiff_t block) {
    if (!in_place_ || count < block || count > length_ - done_) return false;
    if (stride_) {
      strip.start = run_ + done_ * size_;
    } else {
      strip.advance = 0;
      with_element_size(size_, [&]<class T>(Tag<T>) { fill_run(buffer_, repeated(load<T>(run_)), block * size_); });
    }
    if ((done_ += count) == length_) next_run();
    return true;
  }

  ULNA_INLINE void next_run() {
    done_ = 0, run_ += column_;
    if (++x_ == columns_) x_ = 0, run_ += wrap_;
  }

  // Calls body(elements, each) for equal pieces of runs. each(move) calls move(place in the buffer, place in the
  // operand).
  template <class Body>
  ULNA_INLINE void each_piece(ptrdiff_t count, Body&& body) {
    const ptrdiff_t size = size_, length = length_, column = column_;
    for (char* buffered = buffer_; count;) {
      const ptrdiff_t piece = min(count, length - done_);
      char* own = run_ + done_ * stride_;
      // Whole runs, up to the end of a row, need none of the bookkeeping.
      ptrdiff_t pieces = 1;
      if (piece == length)
        pieces = min<size_t>(static_cast<uint32_t>(count) / static_cast<uint32_t>(length), columns_ - x_);
      body(piece, [&](auto&& move) ULNA_LAMBDA {
        for (ptrdiff_t i = 0; i < pieces; i++, buffered += piece * size, own += column) move(buffered, own);
      });
      count -= pieces * piece, x_ += pieces - 1, run_ += (pieces - 1) * column;
      if ((done_ += piece) == length) next_run();
    }
  }

  template <bool kOut>
  __attribute__((noinline)) void move(ptrdiff_t count) {
    const ptrdiff_t stride = stride_;
    each_piece(count, [&](ptrdiff_t piece, auto&& each) ULNA_LAMBDA {
      if (stride == size_) {
        return with_copier(piece * size_, [&](auto copy) ULNA_LAMBDA {
          each([&](char* buffered, char* own) ULNA_LAMBDA { kOut ? copy(own, buffered) : copy(buffered, own); });
        });
      }
      with_element_size(size_, [&]<class T>(Tag<T>) ULNA_LAMBDA {
        if (!kOut && stride == 0) {
          // What this writes beyond a piece, the next one overwrites.
          const ptrdiff_t size = max<ptrdiff_t>(kVectorBytes, piece * sizeof(T));
          return each([&](char* buffered, char* own) ULNA_LAMBDA { fill_run(buffered, repeated(load<T>(own)), size); });
        }
        each([&](char* buffered, char* own) ULNA_LAMBDA {
          for (ptrdiff_t i = 0; i < piece; i++, buffered += sizeof(T), own += stride) {
            kOut ? store(own, load<T>(buffered)) : store(buffered, load<T>(own));
          }
        });
      });
    });
  }

  // A run is `length_` elements `stride_` apart. Runs lie `column_` apart, and `wrap_` more after `columns_` of them.
  char* run_;
  ptrdiff_t length_, stride_, done_, columns_, column_, wrap_, x_, size_, period_;
  bool in_place_;
  bool is_fixed_;  // Every block is the same.
  alignas(64) char buffer_[kStripBytes + kLongRunBytes + kVectorBytes];
};

}  // namespace ulna::ULNA_TIER
