// swift-tools-version:5.9
import PackageDescription

// All of the runner that needs no framework of Apple's, so that it builds and is tested on Linux too.
let package = Package(
    name: "BenchKit",
    platforms: [.iOS(.v17), .macOS(.v14)],
    products: [.library(name: "BenchKit", targets: ["BenchKit"])],
    targets: [
        .target(name: "BenchKit"),
        .target(name: "StandIns", dependencies: ["BenchKit"], path: "Tests/StandIns"),
        .executableTarget(name: "StandInApp", dependencies: ["BenchKit", "StandIns"], path: "Tests/StandInApp"),
        .testTarget(name: "BenchKitTests", dependencies: ["BenchKit", "StandIns"]),
    ]
)
