#include "core/workspace.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

namespace cubemm {

namespace {

constexpr size_t kAlignment = 64;
constexpr int64_t kMostThreadBytes = int64_t{2} << 20;
/// Room for what the largest MoE call takes.
constexpr int64_t kMostSharedBytes = int64_t{96} << 20;

/// The thread's idle buffer for this use, or null if that much memory is shared.
Buffer* idle_on_thread(Workspace::Use use, int64_t bytes) {
  thread_local std::array<Buffer, 2> idle;
  if (use == Workspace::Use::kCall && bytes > kMostThreadBytes) return nullptr;
  return &idle[static_cast<size_t>(use)];
}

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

void return_shared(Buffer buffer) {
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

}  // namespace

void Workspace::acquire(int64_t bytes) {
  release();
  if (host_ != nullptr) {
    data_ = static_cast<uint8_t*>(host_->allocate(bytes, kAlignment));
    bytes_ = bytes;
    return;
  }
  if (use_ != Use::kOnce) {
    Buffer* idle = idle_on_thread(use_, bytes);
    own_ = idle != nullptr ? std::exchange(*idle, {}) : take_shared(bytes);
  }
  data_ = own_.reserve(bytes);
  bytes_ = own_.size();
}

void Workspace::release() noexcept {
  const int64_t bytes = std::exchange(bytes_, 0);
  if (bytes == 0) return;
  if (host_ != nullptr) return host_->deallocate(data_, bytes, kAlignment);
  if (use_ == Use::kOnce) return;
  Buffer* idle = idle_on_thread(use_, bytes);
  if (idle == nullptr) return return_shared(std::move(own_));
  if (bytes > idle->size()) *idle = std::move(own_);
}

}  // namespace cubemm
