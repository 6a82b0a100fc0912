# Makes one VM for each node that `hybridctl render` wrote.
# The state and the plan hold each node's guestinfo, and so its secrets.

terraform {
  required_providers {
    vsphere = {
      source = "vmware/vsphere"
      # Bottlerocket's template has an NVMe controller.
      version = ">= 2.11.0"
    }
  }
}

locals {
  guestinfo = {
    for name, value in jsondecode(file("${var.rendered}/guestinfo.json")) :
    name => value if length(regexall(var.names, name)) > 0
  }
  disks = data.vsphere_virtual_machine.template.disks
}

data "vsphere_datacenter" "this" {
  name = var.datacenter
}

data "vsphere_resource_pool" "this" {
  name          = var.resource_pool
  datacenter_id = data.vsphere_datacenter.this.id
}

data "vsphere_datastore" "this" {
  name          = var.datastore
  datacenter_id = data.vsphere_datacenter.this.id
}

data "vsphere_network" "this" {
  count         = length(var.networks)
  name          = var.networks[count.index]
  datacenter_id = data.vsphere_datacenter.this.id
}

data "vsphere_virtual_machine" "template" {
  name          = var.template
  datacenter_id = data.vsphere_datacenter.this.id
}

resource "vsphere_virtual_machine" "node" {
  for_each = toset(keys(local.guestinfo))

  name             = each.key
  folder           = var.folder
  resource_pool_id = data.vsphere_resource_pool.this.id
  datastore_id     = data.vsphere_datastore.this.id
  num_cpus         = var.cpus
  memory           = var.memory_mib

  # The provider takes none of these from the template.
  guest_id                = "other4xLinux64Guest"
  firmware                = "efi"
  efi_secure_boot_enabled = true
  nvme_controller_count   = 1

  # vSphere's CSI driver attaches pods' volumes to this controller, and finds them by their UUIDs.
  scsi_controller_count = 1
  scsi_type             = "pvscsi"
  enable_disk_uuid      = true

  # With no DHCP, a machine has its address only after a wait and a reboot.
  wait_for_guest_net_timeout = 0

  clone {
    template_uuid = data.vsphere_virtual_machine.template.id
  }

  dynamic "disk" {
    for_each = local.disks
    content {
      label            = "disk${disk.key}"
      unit_number      = disk.key
      controller_type  = "nvme"
      thin_provisioned = disk.value.thin_provisioned
      eagerly_scrub    = disk.value.eagerly_scrub
      # Bottlerocket grows its data partition to the end of the last disk.
      size = max(disk.value.size, disk.key == length(local.disks) - 1 ? var.disk_gib : 0)
    }
  }

  dynamic "network_interface" {
    for_each = data.vsphere_network.this
    content {
      network_id = network_interface.value.id
    }
  }

  extra_config = {
    "guestinfo.userdata"          = sensitive(local.guestinfo[each.key])
    "guestinfo.userdata.encoding" = "gzip+base64"
  }

  lifecycle {
    # A VM goes only once its node is retired. See docs/by-hand.md.
    prevent_destroy = true

    ignore_changes = [
      # Guestinfo is read once, so a change would only reboot the VM. A new template is for new VMs.
      extra_config,
      clone,
      # The provider would detach each disk that is not listed above, and so every pod's volume.
      disk,
      # A change would reboot, all at once, the VMs that were made without it.
      enable_disk_uuid,
    ]
  }
}

output "mac_addresses" {
  description = "The MAC address of each VM's first card, for a DHCP reservation."
  value       = { for name, vm in vsphere_virtual_machine.node : name => vm.network_interface[0].mac_address }
}
