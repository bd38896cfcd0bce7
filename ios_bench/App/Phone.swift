import BenchKit
import UIKit

struct Phone: Platform {
    func load(_ artifact: URL, for request: Request) async throws -> Engine {
        if request.target == "coreml" { return try await CoreMLEngine(package: artifact, request: request) }
        return try ExecuTorchEngine(program: artifact)
    }

    func condition() async -> Condition {
        await MainActor.run {
            Condition(
                thermalState: ProcessInfo.processInfo.thermalState.rawValue,
                battery: UIDevice.current.batteryLevel,
                charging: UIDevice.current.batteryState != .unplugged,
                lowPower: ProcessInfo.processInfo.isLowPowerModeEnabled)
        }
    }

    /// The footprint is what iOS holds against an app's memory limit.
    func memory() -> (now: Int, peak: Int) {
        var info = task_vm_info_data_t()
        let capacity = MemoryLayout<task_vm_info_data_t>.size / MemoryLayout<integer_t>.size
        var count = mach_msg_type_number_t(capacity)
        _ = withUnsafeMutablePointer(to: &info) { pointer in
            pointer.withMemoryRebound(to: integer_t.self, capacity: capacity) { words in
                task_info(mach_task_self_, task_flavor_t(TASK_VM_INFO), words, &count)
            }
        }
        return (Int(info.phys_footprint), Int(info.ledger_phys_footprint_peak))
    }
}
