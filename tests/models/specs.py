from dash_ray.config.models import NetworkSpec


def spec(name="small", *, size=8, channels=3, classes=10, **more):
    statistics = {"mean": [0.4] * channels, "std": [0.2] * channels}
    shape = {"size": size, "channels": channels, "classes": classes}
    return NetworkSpec.parse({"name": name} | shape | statistics | more)
