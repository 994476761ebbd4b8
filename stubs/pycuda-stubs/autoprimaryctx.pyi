from .driver import Context, Device

context: Context
device: Device
