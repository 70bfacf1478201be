// The step from the bindings into the C++ library.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <limits>
#include <optional>

namespace cubemm::python {

/// While the benchmark sets this, library calls add their seconds to it.
inline thread_local double* stopwatch = nullptr;

/// Covers a block that calls the library, times it for the benchmark, and lets other Python threads
/// run meanwhile. So the block must touch no Python object.
class LibraryCall {
 public:
  /// Keeps the GIL if `work` is too few multiply-adds for releasing it to pay.
  explicit LibraryCall(double work = std::numeric_limits<double>::infinity()) {
    if (work >= kLeastWork) release_.emplace();
    if (seconds_ != nullptr) start_ = Clock::now();
  }
  ~LibraryCall() {
    if (seconds_ == nullptr) return;
    *seconds_ += std::chrono::duration<double>(Clock::now() - start_).count();
  }
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr double kLeastWork = 1e5;

  std::optional<nanobind::gil_scoped_release> release_;
  double* seconds_ = stopwatch;
  Clock::time_point start_;
};

}  // namespace cubemm::python
