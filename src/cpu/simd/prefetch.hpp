#pragma once

#include "cpu/simd/vector.hpp"
#include "cubemm/core/view.hpp"
#include "cubemm/cpu/panel.hpp"

namespace cubemm::cpu {
namespace {

CUBEMM_INLINE void fetch_into_l2(const uint8_t* line) { __builtin_prefetch(line, 0, 2); }

/// Spreads a Lookahead evenly over a kernel's steps, so that memory is busy throughout.
class Prefetcher {
 public:
  CUBEMM_INLINE Prefetcher(Lookahead ahead, int64_t steps)
      : next_(ahead.data),
        due_(ahead.data),
        bytes_per_step_(ahead.bytes / max<int64_t>(steps, 1)) {}

  CUBEMM_INLINE void step() {
    for (due_ += bytes_per_step_; next_ < due_; next_ += kCacheLine) fetch_into_l2(next_);
  }

 private:
  const uint8_t* next_;
  const uint8_t* due_;
  int64_t bytes_per_step_;
};

/// The same for the rows of an output tile, which are far apart.
class OutputPrefetcher {
 public:
  CUBEMM_INLINE OutputPrefetcher(const View& output, int64_t steps)
      : row_(output.data),
        row_stride_(output.row_stride),
        row_bytes_(output.col_stride <= int64_t{sizeof(float)} ? output.cols * output.col_stride
                                                               : 0),
        rows_(output.rows),
        steps_(steps) {}

  CUBEMM_INLINE void step() {
    for (credit_ += rows_; credit_ >= steps_; credit_ -= steps_, row_ += row_stride_) {
      for (int64_t byte = 0; byte < row_bytes_; byte += kCacheLine) fetch_into_l2(row_ + byte);
      fetch_into_l2(row_ + row_bytes_ - 1);
    }
  }

 private:
  const uint8_t* row_;
  int64_t row_stride_;
  int64_t row_bytes_;
  int64_t rows_;
  int64_t steps_;
  int64_t credit_ = 0;
};

/// Several streams at once keep more lines in flight than one does.
inline void read_memory(const uint8_t* data, int64_t bytes) {
  constexpr int kStreams = 4;
  const int64_t length = bytes / kStreams / kCacheLine * kCacheLine;
  U32 seen{};
  for (int64_t i = 0; i < length; i += kCacheLine) {
    CUBEMM_UNROLL
    for (int stream = 0; stream < kStreams; ++stream) {
      seen |= load<U32>(data + stream * length + i);
    }
  }
  asm volatile("" : : "m"(seen));
}

}  // namespace
}  // namespace cubemm::cpu
