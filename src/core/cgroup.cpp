#include "core/cgroup.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "cubemm/core/math.hpp"

namespace cubemm {

namespace {

namespace fs = std::filesystem;

/// Version 2 has "max" for no quota, which fails to parse; version 1 has -1.
std::optional<int> quota_in(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(ceil_div(quota, period));
}

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// A cgroup hierarchy that can hold CPU quotas. `point` shows its group `top`.
struct Mount {
  fs::path top;
  fs::path point;
  bool is_version2;
};

/// Each line of mountinfo reads: id parent device top point ... - type source options.
std::vector<Mount> cpu_mounts(const fs::path& root) {
  std::vector<Mount> mounts;
  std::ifstream file(root / "proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    std::string skipped, top, point, type, options;
    fields >> skipped >> skipped >> skipped >> top >> point;
    while (fields >> skipped && skipped != "-") continue;
    fields >> type >> skipped >> options;
    if (type == "cgroup2" || (type == "cgroup" && lists_cpu(options))) {
      mounts.push_back({top, root / fs::path(point).relative_path(), type == "cgroup2"});
    }
  }
  return mounts;
}

}  // namespace

std::optional<int> cgroup_cpu_limit(const fs::path& root) {
  std::optional<int> limit;
  const std::vector<Mount> mounts = cpu_mounts(root);
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    for (const Mount& mount : mounts) {
      if (mount.is_version2 ? !controllers.empty() : !lists_cpu(controllers)) continue;
      fs::path group = fs::path(path).lexically_relative(mount.top);
      if (!group.empty() && *group.begin() == "..") continue;  // the mount shows other groups
      // A quota on any ancestor applies too.
      for (;; group = group.parent_path()) {
        if (const auto cpus = quota_in(mount.point / group))
          limit = std::min(*cpus, limit.value_or(*cpus));
        if (group.empty()) break;
      }
    }
  }
  return limit;
}

}  // namespace cubemm
