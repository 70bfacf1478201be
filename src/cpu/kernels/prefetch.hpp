#pragma once

#include "cpu/kernels/vector.hpp"
#include "cpu/pack/panel.hpp"
#include "cpu/tuning.hpp"

namespace cubemm::cpu {
namespace {

CUBEMM_INLINE void fetch(const uint8_t* line) { __builtin_prefetch(line); }

/// Spreads a PrefetchRange evenly over a kernel's steps, so that memory is busy throughout. Every
/// step issues as many fetches as the last, which keeps the branches predictable.
class Prefetcher {
 public:
  CUBEMM_INLINE Prefetcher(const PrefetchRange& ahead, int64_t steps) : then_(ahead.then) {
    if (ahead.bytes() == 0) return;
    start(ahead);
    if (then_ != nullptr) last_end_ = row_end_ + (first_stream(ahead).rows - 1) * row_stride_;
    const auto bytes =
        static_cast<uint32_t>(whole_lines(ahead) + (then_ != nullptr ? whole_lines(*then_) : 0));
    const uint32_t bytes_per_step = (bytes - 1) / max(static_cast<uint32_t>(steps), 1U) + 1;
    fetches_ = (bytes_per_step - 1) / kCacheLine + 1;
    spacing_ = (bytes_per_step - 1) / fetches_ + 1;
  }

  CUBEMM_INLINE void step() {
    const uint8_t* next = next_;
    CUBEMM_NO_UNROLL
    for (uint32_t i = fetches_; i != 0; --i) {
      fetch(next);
      if constexpr (kHasTwoStreams) fetch(next + to_second_stream_);
      next += spacing_;
      if (next >= row_end_) [[unlikely]] {
        if (row_end_ == last_end_) {
          start(*then_);
        } else {
          row_end_ += row_stride_;
        }
        next = row_end_ - row_bytes_;
      }
    }
    next_ = next;
  }

 private:
  static constexpr bool kHasTwoStreams = kernels::prefetches_two_streams(kVectorBytes);

  /// With two streams, the first half. The second is fetched in step with it.
  CUBEMM_INLINE static PrefetchRange first_stream(PrefetchRange memory) {
    if (!kHasTwoStreams) return memory;
    if (memory.rows > 1) {
      memory.rows = (memory.rows + 1) / 2;
    } else {
      memory.row_bytes = (memory.row_bytes + 2 * kCacheLine - 1) / 2 & -kCacheLine;
    }
    return memory;
  }

  /// An unaligned row reaches into one more line.
  CUBEMM_INLINE static int64_t reach_of(const PrefetchRange& memory) {
    const bool is_aligned =
        (reinterpret_cast<uintptr_t>(memory.data) | memory.row_stride) % kCacheLine == 0;
    return memory.row_bytes + (is_aligned ? 0 : kCacheLine - 1);
  }

  CUBEMM_INLINE static int64_t whole_lines(const PrefetchRange& all) {
    const PrefetchRange memory = first_stream(all);
    return memory.rows * round_up(reach_of(memory), kCacheLine);
  }

  CUBEMM_INLINE void start(const PrefetchRange& all) {
    const PrefetchRange memory = first_stream(all);
    if constexpr (kHasTwoStreams) {
      to_second_stream_ = all.rows > 1 ? all.rows / 2 * all.row_stride : memory.row_bytes;
    }
    next_ = memory.data;
    row_bytes_ = reach_of(memory);
    row_end_ = memory.data + row_bytes_;
    row_stride_ = memory.rows > 1 ? memory.row_stride : row_bytes_;
    last_end_ = nullptr;
  }

  const uint8_t* next_ = nullptr;
  const uint8_t* row_end_ = nullptr;
  int64_t row_bytes_ = 0;
  int64_t row_stride_ = 0;
  const uint8_t* last_end_ = nullptr;  // where `then_` takes over
  const PrefetchRange* then_;
  int64_t to_second_stream_ = 0;
  uint32_t fetches_ = 0;
  uint32_t spacing_ = 0;
};

/// Fetches some whole rows at once.
CUBEMM_INLINE void fetch_rows(const PrefetchRange& memory, int64_t first, int64_t count) {
  if (memory.row_bytes == 0) return;
  for (int64_t row = first; row < min(first + count, memory.rows); ++row) {
    const uint8_t* bytes = memory.data + row * memory.row_stride;
    for (int64_t byte = 0; byte < memory.row_bytes; byte += kCacheLine) fetch(bytes + byte);
    fetch(bytes + memory.row_bytes - 1);
  }
}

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
