// Runs a kernel on the checking model of the cube cores.
#pragma once

#include <functional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "cubemm/cube/chip.hpp"
#include "cubemm/cube/report.hpp"

namespace cubemm::cube {

/// Host memory that a kernel may use as global memory. A const range is read-only.
struct GmBuffer {
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range>
  GmBuffer(std::string buffer_name, Range&& range)
      : name(std::move(buffer_name)),
        bytes(std::as_bytes(std::span(range))),
        is_writable(
            !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>) {}

  std::string name;
  std::span<const std::byte> bytes;
  bool is_writable;
};

struct LaunchOptions {
  /// Also calls the kernel for each block's two vector cores, as a mixed launch does.
  bool with_vector_cores = false;
  /// Only estimates the time: moves no data, makes no checks, and needs no buffers.
  bool estimate_only = false;
};

/// Calls `kernel` once for each of `blocks` cores, on the library's threads. Any access outside
/// `buffers` is reported and not made. Rethrows the first exception of a kernel.
Report launch(const Chip& chip, int64_t blocks, const std::vector<GmBuffer>& buffers,
              const std::function<void()>& kernel, const LaunchOptions& options = {});

}  // namespace cubemm::cube
