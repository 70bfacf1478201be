// Turns the cores' logs into times.
#pragma once

#include <functional>

#include "ascend/model/recording.hpp"

namespace cubemm::cube {

/// Takes an op that occupies or stalls its pipe, and when it does, in cycles.
using SpanVisitor = std::function<void(const Op& op, double start, double end)>;

CoreTime replay(const Recording& recording, const CoreLog& log, const SpanVisitor& visit = {});

/// Also settles the recording's rate to global memory.
Estimate estimate(Recording& recording);

}  // namespace cubemm::cube
