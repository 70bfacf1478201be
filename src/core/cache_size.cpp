#include "core/cache_size.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <string>

namespace cubemm {

namespace {

namespace fs = std::filesystem;

/// The CPUs in a mask such as "00000000,0000000f", and at least one.
int count_cpus(const fs::path& mask) {
  std::ifstream file(mask);
  int count = 0;
  for (uint32_t word = 0; file >> std::hex >> word; file.ignore()) count += std::popcount(word);
  return std::max(count, 1);
}

}  // namespace

std::optional<int64_t> l2_bytes_per_core(const fs::path& cpu) {
  for (int index = 0;; ++index) {
    const fs::path cache = cpu / "cache" / ("index" + std::to_string(index));
    int level = 0;
    if (!(std::ifstream(cache / "level") >> level)) return std::nullopt;
    int64_t kibibytes = 0;  // the file reads like "1024K"
    if (level != 2 || !(std::ifstream(cache / "size") >> kibibytes) || kibibytes <= 0) continue;
    const int cores =
        count_cpus(cache / "shared_cpu_map") / count_cpus(cpu / "topology/thread_siblings");
    return kibibytes * 1024 / std::max(cores, 1);
  }
}

int64_t l2_bytes_per_core() {
  // Some virtual machines describe no caches at all. Few current cores have less than this.
  constexpr int64_t kAssumedBytes = 512 << 10;
  const int64_t from_glibc = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return l2_bytes_per_core("/sys/devices/system/cpu/cpu" + std::to_string(sched_getcpu()))
      .value_or(from_glibc > 0 ? from_glibc : kAssumedBytes);
}

}  // namespace cubemm
