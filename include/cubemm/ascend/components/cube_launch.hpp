// Runs a kernel on the checking model of the cube cores.
#pragma once

#include <functional>
#include <vector>

#include "cubemm/ascend/model/core.hpp"
#include "cubemm/ascend/model/gm_buffer.hpp"
#include "cubemm/ascend/model/report.hpp"

namespace cubemm::cube {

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

/// The core that runs the calling kernel. Throws outside `cube::launch`, and on a vector core.
Core& current_core();

}  // namespace cubemm::cube
