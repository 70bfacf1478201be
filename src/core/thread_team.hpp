// Threads of our own, for when the caller's OpenMP team has another size.
#pragma once

#include <functional>

namespace cubemm {

/// Calls `task(0)` to `task(count - 1)`, which must not throw, on the calling thread and up to
/// `threads - 1` others. As with OpenMP, each calling thread keeps its own others until it ends.
void run_on_own_team(int threads, int count, const std::function<void(int)>& task);

}  // namespace cubemm
