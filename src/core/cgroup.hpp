#pragma once

#include <filesystem>
#include <optional>

namespace cubemm {

/// The whole CPUs that this process's cgroup may use, if it has a quota. Threads beyond the quota
/// get the whole group throttled. `root` stands for `/`.
std::optional<int> cgroup_cpu_limit(const std::filesystem::path& root);

}  // namespace cubemm
