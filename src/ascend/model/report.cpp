#include "cubemm/ascend/model/report.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>
#include <utility>

#include "ascend/model/timeline.hpp"

namespace cubemm::cube {

namespace {

bool is_same_line(const Operation& a, const Operation& b) {
  return a.line == b.line && a.file == b.file && a.name == b.name;
}

std::ostream& operator<<(std::ostream& out, const Operation& operation) {
  return out << operation.name << " of core " << operation.core << ", at " << operation.file << ':'
             << operation.line;
}

std::string json_escaped(std::string_view raw) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string escaped;
  for (const char letter : raw) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >= ' ' && letter != '"' && letter != '\\') {
      escaped += letter;
    } else {
      escaped += {'\\', 'u', '0', '0', kHex[code / 16], kHex[code % 16]};
    }
  }
  return escaped;
}

/// With three decimals, whatever the stream's settings.
std::string microseconds(int64_t nanoseconds) {
  return std::to_string(nanoseconds / 1000) + '.' +
         std::to_string(1000 + nanoseconds % 1000).substr(1);
}

}  // namespace

std::string_view name_of(Pipe pipe) {
  constexpr std::array kNames{"MTE2", "MTE1", "M", "FIX"};
  return kNames[index_of(pipe)];
}

std::string_view name_of(Fault fault) {
  constexpr std::array kNames{
      "race",         "wait without a set", "double set",     "leftover set",
      "overflow",     "misaligned access",  "unwritten read", "out-of-range access",
      "shared output"};
  return kNames[static_cast<size_t>(fault)];
}

std::string flag_name(size_t flag) {
  const size_t pair = flag / kEventIds;
  return std::string(name_of(kPipes[pair / kPipes.size()])) + '_' +
         std::string(name_of(kPipes[pair % kPipes.size()])) + ' ' +
         std::to_string(flag % kEventIds);
}

std::string name_of(const Op& op) {
  constexpr std::array kNames{
      "copy_in",  "clear",     "load",    "mmad",    "copy_out",
      "set_flag", "wait_flag", "barrier", "barrier", "set_layout_transform"};
  const std::string name = kNames[static_cast<size_t>(op.kind)];
  if (op.kind == OpKind::kLoad) return name + ' ' + std::string(name_of(op.target));
  const bool has_flag = op.kind == OpKind::kSetFlag || op.kind == OpKind::kWaitFlag;
  return has_flag ? name + ' ' + flag_name(op.flag) : name;
}

Operation CoreLog::describe(Tick tick) const {
  const Op& op = ops[tick];
  return {name_of(op) + " on " + std::string(name_of(op.pipe)), core, op.site.file_name(),
          op.site.line()};
}

void add_finding(std::vector<Finding>& findings, Finding finding) {
  const auto known = std::ranges::find_if(findings, [&](const Finding& other) {
    return other.fault == finding.fault && other.buffer == finding.buffer &&
           is_same_line(other.operation, finding.operation) &&
           is_same_line(other.other.value_or(Operation{}), finding.other.value_or(Operation{}));
  });
  if (known == findings.end()) {
    findings.push_back(std::move(finding));
  } else {
    known->count += finding.count;
  }
}

std::ostream& operator<<(std::ostream& out, const Finding& finding) {
  out << name_of(finding.fault) << " on " << finding.buffer;
  if (finding.count > 1) out << " (" << finding.count << " times)";
  out << ": " << finding.detail << "\n  this:  " << finding.operation;
  if (finding.other) out << "\n  other: " << *finding.other;
  return out;
}

std::ostream& operator<<(std::ostream& out, const Report& report) {
  for (const Finding& finding : report.findings) out << finding << '\n';
  if (report.ok()) out << "no findings\n";
  return out << "estimate: " << microseconds(std::llround(report.estimate.seconds * 1e9))
             << " us, busiest pipe " << name_of(report.estimate.bottleneck()) << '\n';
}

void write_trace(std::ostream& out, const Report& report) {
  if (!report.recording) fail("the report has no recording; expected one from cube::launch");
  const Recording& recording = *report.recording;
  out << R"({"displayTimeUnit":"ns","traceEvents":[)";
  const char* separator = "\n";
  for (const CoreLog& log : recording.logs) {
    // Perfetto keeps id 0 for the idle task, and wants each thread's id to be its own.
    const std::string process = R"(,"pid":)" + std::to_string(log.core + 1);
    const auto thread = [&](Pipe pipe) {
      const int64_t id = kMaxCores + 1 + log.core * std::ssize(kPipes) + static_cast<int>(pipe);
      return process + R"(,"tid":)" + std::to_string(id);
    };
    out << std::exchange(separator, ",\n") << R"({"ph":"M","name":"process_name")" << process
        << R"(,"args":{"name":"core )" << std::to_string(log.core) << R"x( (estimate)"}})x";
    for (const Pipe pipe : kPipes) {
      out << separator << R"({"ph":"M","name":"thread_name")" << thread(pipe)
          << R"(,"args":{"name":")" << name_of(pipe) << R"("}})";
    }
    replay(recording, log, [&](const Op& op, double start, double end) {
      const int64_t first = std::llround(start / recording.chip.clock_hz * 1e9);
      const int64_t last = std::llround(end / recording.chip.clock_hz * 1e9);
      const std::string_view file = op.site.file_name();
      out << separator << R"({"ph":"X","name":")" << name_of(op) << R"(","cat":")"
          << (op.kind < OpKind::kSetFlag ? "work" : "stall") << '"' << thread(op.pipe)
          << R"(,"ts":)" << microseconds(first) << R"(,"dur":)" << microseconds(last - first)
          << R"(,"args":{"at":")" << json_escaped(file.substr(file.rfind('/') + 1)) << ':'
          << std::to_string(op.site.line()) << R"("}})";
    });
  }
  out << "\n]}\n";
}

}  // namespace cubemm::cube
