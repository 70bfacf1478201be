#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace cubemm {

/// One core's share of its L2 cache, from a CPU's folder in sysfs, if the kernel knows it.
std::optional<int64_t> l2_bytes_per_core(const std::filesystem::path& cpu);

/// The same for this machine. glibc alone reports 0 on Arm, and all of a cache that cores share.
int64_t l2_bytes_per_core();

}  // namespace cubemm
