// Adds up the time in each kind of operator, under the names that the Python runner gives them.
#pragma once

#include <executorch/runtime/core/event_tracer.h>
#include <executorch/runtime/platform/clock.h>

#include <map>
#include <string>
#include <vector>

#include "event_names.h"

namespace burstport {

namespace et = executorch::runtime;

class Profiler final : public et::EventTracer {
 public:
  explicit Profiler(std::map<std::string, double>& totals) : totals_(totals) {}

  et::EventTracerEntry start_profiling(const char* name, et::ChainID, et::DebugHandle) override {
    return open(kernel_row(name ? name : ""));
  }
  et::EventTracerEntry start_profiling_delegate(const char* name, et::DelegateDebugIntId) override {
    return open(delegate_row(name ? name : ""));
  }
  void end_profiling(et::EventTracerEntry entry) override {
    add(names_[entry.event_id], et_pal_current_ticks() - entry.start_time);
  }
  void end_profiling_delegate(et::EventTracerEntry entry, const void*, size_t) override { end_profiling(entry); }
  void log_profiling_delegate(const char* name, et::DelegateDebugIntId, et_timestamp_t start, et_timestamp_t end,
                              const void*, size_t) override {
    add(delegate_row(name ? name : ""), end - start);
  }

  // The rest of the interface records memory and values.
  using Logged = et::Result<bool>;
  using Id = et::DelegateDebugIntId;
  using Tensor = executorch::aten::Tensor;
  void create_event_block(const char*) override {}
  void track_allocation(et::AllocatorID, size_t) override {}
  et::AllocatorID track_allocator(const char*) override { return 0; }
  Logged log_evalue(const et::EValue&, et::LoggedEValueType) override { return false; }
  Logged log_intermediate_output_delegate(const char*, Id, const Tensor&) override { return false; }
  Logged log_intermediate_output_delegate(const char*, Id, const et::ArrayRef<Tensor>) override { return false; }
  Logged log_intermediate_output_delegate(const char*, Id, const int&) override { return false; }
  Logged log_intermediate_output_delegate(const char*, Id, const bool&) override { return false; }
  Logged log_intermediate_output_delegate(const char*, Id, const double&) override { return false; }
  void set_delegation_intermediate_output_filter(et::EventTracerFilterBase*) override {}

 private:
  et::EventTracerEntry open(std::string name) {
    et::EventTracerEntry entry{};
    entry.event_id = static_cast<int64_t>(names_.size());
    names_.push_back(std::move(name));
    entry.start_time = et_pal_current_ticks();
    return entry;
  }
  void add(const std::string& name, et_timestamp_t ticks) {
    if (!name.empty()) totals_[name] += et::ticks_to_ns(ticks) / 1e6;
  }

  std::map<std::string, double>& totals_;
  std::vector<std::string> names_;
};

}  // namespace burstport
