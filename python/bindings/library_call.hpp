// The step from the bindings into the C++ library.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <limits>

namespace cubemm::python {

/// While the benchmark sets this, library calls add their seconds to it.
inline thread_local double* stopwatch = nullptr;

/// Lets other Python threads run during `call`, unless its `work` is too few multiply-adds for
/// that to pay.
template <class Call>
void call_library(const Call& call, double work = std::numeric_limits<double>::infinity()) {
  const auto timed = [&] {
    if (stopwatch == nullptr) [[likely]]
      return call();
    const auto start = std::chrono::steady_clock::now();
    call();
    *stopwatch += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  constexpr double kLeastWork = 1e5;
  if (work < kLeastWork) return timed();
  const nanobind::gil_scoped_release release;
  timed();
}

}  // namespace cubemm::python
