#include "ops/scratch_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

namespace cubemm {

namespace {

constexpr int64_t kMostThreadBytes = int64_t{2} << 20;
constexpr int64_t kMostSharedBytes = int64_t{96} << 20;

thread_local Buffer own;

std::mutex mutex;
/// From the smallest up, so empty ones come first. There is always at least one of those.
std::array<Buffer, kMostSharedBytes / kMostThreadBytes + 1> shared;

// A fork while another thread holds the lock would leave it held in the child.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

/// Removes the smallest buffer that is large enough, or else the largest, which is then outgrown.
Buffer take_shared(int64_t bytes) {
  const std::scoped_lock lock(mutex);
  auto* const found =
      std::min(std::ranges::lower_bound(shared, bytes, {}, &Buffer::size), shared.end() - 1);
  std::rotate(shared.begin(), found, found + 1);
  return std::exchange(shared.front(), {});
}

}  // namespace

Buffer take_scratch(int64_t bytes) {
  Buffer buffer = bytes <= kMostThreadBytes ? std::exchange(own, {}) : take_shared(bytes);
  buffer.reserve(bytes);
  return buffer;
}

void return_scratch(Buffer buffer) noexcept {
  if (buffer.size() <= kMostThreadBytes) {
    if (buffer.size() > own.size()) own = std::move(buffer);
    return;
  }
  // The newest buffer suits the current work, so older ones make room for it.
  int64_t room = kMostSharedBytes - buffer.size();
  if (room < 0) return;
  const std::scoped_lock lock(mutex);
  for (Buffer& idle : shared) {
    if (idle.size() > room) idle = {};
    room -= idle.size();
  }
  shared.front() = std::move(buffer);
  std::ranges::sort(shared, {}, &Buffer::size);
}

}  // namespace cubemm
