// The files in this folder need Apple's frameworks. They have been parsed, but never compiled or run.
import BenchKit
import SwiftUI

@main
struct BenchApp: App {
    var body: some Scene {
        WindowGroup {
            Text("Burstport runs this app from your Mac.\nKeep it in front, and the screen unlocked.")
                .multilineTextAlignment(.center)
                .preferredColorScheme(.dark)  // a bright screen warms the phone
                .onAppear(perform: start)
        }
    }

    @MainActor
    private func start() {
        guard CommandLine.arguments.count > 1 else { return }
        UIApplication.shared.isIdleTimerDisabled = true
        UIDevice.current.isBatteryMonitoringEnabled = true
        Task.detached(priority: .userInitiated) {
            let job = URL.documentsDirectory.appendingPathComponent("current")
            exit(await launch(CommandLine.arguments[1], job: job, on: Phone()))
        }
    }
}
