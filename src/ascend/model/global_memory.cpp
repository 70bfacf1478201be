#include <algorithm>

#include "ascend/model/checker.hpp"

namespace cubemm::cube {

namespace {

/// Bytes that an access touches, counted from the start of its buffer.
struct Touch {
  int64_t first;
  int64_t end;
  const CoreLog* log;
  const GmAccess* access;
};

/// Cores never wait for each other, so only reads, or only atomic adds, may meet between them.
bool clashes(const Touch& a, const Touch& b) {
  const Use use = a.access->use;
  if (a.log != b.log) return use != b.access->use || use == Use::kStore;
  if ((use == Use::kRead) == (b.access->use == Use::kRead)) return false;
  const auto [earlier, later] = std::ranges::minmax({a.access, b.access}, {}, &GmAccess::tick);
  return later->known[index_of(a.log->ops[earlier->tick].pipe)] < earlier->tick;
}

Finding finding_for(const GmBuffer& buffer, const Touch& later, const Touch& earlier) {
  const bool both_write = later.access->use != Use::kRead && earlier.access->use != Use::kRead;
  return {both_write ? Fault::kSharedOutput : Fault::kRace, buffer.name,
          later.log->describe(later.access->tick), earlier.log->describe(earlier.access->tick),
          text(both_write ? "two cores write" : "nothing orders the read and the write of",
               " bytes ", later.first, " to ", std::min(later.end, earlier.end))};
}

std::vector<Touch> touches_of(size_t index, const GmBuffer& buffer, std::span<const CoreLog> logs) {
  std::vector<Touch> touches;
  for (const CoreLog& log : logs) {
    for (const GmAccess& access : log.accesses) {
      if (access.buffer != index) continue;
      const int64_t start = reinterpret_cast<std::byte*>(access.matrix.data) - buffer.bytes.data();
      access.matrix.for_each_range([&](int64_t first, int64_t end) {
        touches.push_back({start + first, start + end, &log, &access});
      });
    }
  }
  std::ranges::stable_sort(touches, {}, &Touch::first);
  return touches;
}

}  // namespace

void check_global_memory(std::span<const GmBuffer> buffers, std::span<const CoreLog> logs,
                         std::vector<Finding>& findings) {
  for (size_t index = 0; index < buffers.size(); ++index) {
    const auto writes = [&](const CoreLog& log) {
      return log.traffic[index].stored + log.traffic[index].added > 0;
    };
    if (std::ranges::none_of(logs, writes)) continue;
    std::vector<Touch> open;
    for (const Touch& touch : touches_of(index, buffers[index], logs)) {
      std::erase_if(open, [&](const Touch& other) { return other.end <= touch.first; });
      const auto other = std::ranges::find_if(open, [&](auto& o) { return clashes(touch, o); });
      if (other != open.end()) add_finding(findings, finding_for(buffers[index], touch, *other));
      open.push_back(touch);
    }
  }
}

}  // namespace cubemm::cube
