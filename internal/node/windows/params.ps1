# The Windows installer. The files of this folder are joined into one script, this one first and
# main.ps1 last, without indentation and without comments, which must have lines of their own.
#
# It must run on Windows PowerShell 5.1. Files are handled through .NET, whose behaviour does not
# differ between versions as the cmdlets' does. Whatever only Windows has is reached through cmdlets,
# which tests can replace with functions.
[CmdletBinding(PositionalBinding = $false)]
param(
    [switch]$Live,
    [switch]$RestartContainerd,
    # For all pre-pulls together. Azure gives up on a machine that is not provisioned in about 40 minutes.
    [int]$PullSeconds = 1800,
    # Whole bundles in base64, from a self-contained script.
    [string[]]$Embedded = @(),
    [Parameter(ValueFromRemainingArguments = $true)][string[]]$BundleFiles = @()
)
Set-StrictMode -Version 1
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'

# A function sees the variables of its callers, so all shared state is under one name.
$Run = @{
    # What each file should hold, in base64, or $null for no file. Nothing changes until Switch-Node.
    Plan     = [ordered]@{}
    # The downloaded file that each program should be replaced with.
    Programs = [ordered]@{}
    # The service that reads each file only when it starts.
    Readers  = @{}
    # What containerd has made of each set of config files, by its hash.
    Views    = @{}
}
