#pragma once

#include <memory_resource>

#include "cubemm/core/buffer.hpp"

namespace cubemm {

/// Scratch memory for the length of a call, aligned to a cache line. It comes from the host's
/// memory resource if there is one. Otherwise it is kept for later calls, since mapping it afresh
/// can cost more than filling it.
class Workspace {
 public:
  enum class Use : uint8_t {
    /// One worker's, of a few megabytes at most. It stays with its thread, whose cache holds it.
    kWorker,
    /// A whole call's. If large it goes to one pool for all threads, whose size is bounded.
    kCall,
    /// Of any size and rarely needed, so it is not kept.
    kOnce,
  };

  Workspace(std::pmr::memory_resource* host, Use use) : host_(host), use_(use) {}
  ~Workspace() { release(); }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// At least `bytes` of memory. Growing discards the contents.
  uint8_t* reserve(int64_t bytes) {
    if (bytes > bytes_) acquire(bytes);
    return data_;
  }

 private:
  void acquire(int64_t bytes);
  void release() noexcept;

  std::pmr::memory_resource* host_;
  Use use_;
  Buffer own_;  // without a host
  uint8_t* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace cubemm
