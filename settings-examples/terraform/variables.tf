variable "rendered" {
  description = "The directory that `hybridctl render --out` wrote."
  type        = string
}

variable "names" {
  description = "A regular expression that chooses among the rendered nodes, such as \"^web-\"."
  type        = string
  default     = ""
}

variable "datacenter" {
  description = "The name of the vSphere datacenter."
  type        = string
}

variable "resource_pool" {
  description = "The path of the resource pool, such as \"cluster-1/Resources\"."
  type        = string
}

variable "datastore" {
  description = "The name of the datastore."
  type        = string
}

variable "networks" {
  description = "The port group of each network card, in the order eth0, eth1 and so on."
  type        = list(string)
}

variable "template" {
  description = "The template that was imported from Bottlerocket's OVA, and has never been powered on."
  type        = string
}

variable "folder" {
  description = "The folder for the VMs, relative to the datacenter."
  type        = string
  default     = null
}

variable "cpus" {
  description = "The number of virtual CPUs in each VM."
  type        = number
  default     = 2
}

variable "memory_mib" {
  description = "The memory of each VM, in MiB."
  type        = number
  default     = 8192
}

variable "disk_gib" {
  description = "The size of the disk that holds images and pods' data, in GiB. It is never smaller than the template's, and a change is for new VMs."
  type        = number
  default     = 0
}
