import Foundation

/// The device's sensors at one moment. iOS reports no temperature and no clock.
public struct Condition: Encodable, Sendable {
    var seconds = 0.0
    let thermalState: String
    let throttling: Bool
    let batteryPercent: Double?
    let charging: Bool?
    let powerMode: String

    /// `thermalState` is ProcessInfo's raw value, and `battery` is UIDevice's level: negative when unknown.
    public init(thermalState: Int, battery: Float, charging: Bool, lowPower: Bool) {
        self.thermalState = ["nominal", "fair", "serious", "critical"][min(max(thermalState, 0), 3)]
        throttling = thermalState >= 2  // from "serious" on, the system takes performance away
        batteryPercent = battery < 0 ? nil : (100 * Double(battery)).rounded()
        self.charging = battery < 0 ? nil : charging
        powerMode = lowPower ? "low power" : "normal"
    }
}

struct ArrayLayout: Encodable {
    let dtype: String
    let shape, strides: [Int]
    let offset: Int
}

struct Reply: Encodable {
    let `protocol` = Request.version
    let runtime: String
    let outputs: [[ArrayLayout]]
    let loadMs, firstRunMs: Double
    let casesMs, runsMs: [Double]
    let timingBegan, timingEnded: Double
    let peakMemoryBytes: Int
    let computePlan: [String: Int]
    let conditions: [Condition]
}

func json(_ value: some Encodable) throws -> Data {
    let encoder = JSONEncoder()
    encoder.keyEncodingStrategy = .convertToSnakeCase
    return try encoder.encode(value)
}
